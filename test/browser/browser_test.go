//go:build browser

// Package browser drives the console in Chromium. It opens host names there too, for its strict judgement of certificates.
package browser

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/chromium"
	"github.com/zero/zero/test/lab/pebble"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// site's page says how the browser has got it.
const site = `{"name": "web", "pod": {
	"files": {"www": {"index.html": {"text":
		"<script>document.write([location.origin, isSecureContext, performance.getEntries()[0].nextHopProtocol].join(' '))</script>"}}},
	"containers": [{"name": "c", "image": "busybox:lab", "command": ["httpd", "-f", "-p", "8080", "-h", "/www"],
		"mounts": [{"files": "www", "path": "/www"}]}],
	"listens": [{"name": "http", "port": 8080, "public": {"http": {"hosts": ["shop.example.com", "shop.localhost", "*.box.test"]}}}]}}`

// open gives the document that a new profile, which trusts one more CA, ends at. Every name leads to the host's loopback.
func open(t *testing.T, host *sealed.Host, ca, url string) string {
	t.Helper()
	home := must.Get(os.MkdirTemp(host.Dir, "home"))
	must.Do(t, os.WriteFile(filepath.Join(home, "ca.pem"), []byte(ca), 0o644))
	lab.Shell(t, host, "cd "+home+`; mkdir -p .pki/nssdb; certutil -d sql:.pki/nssdb -N --empty-password
		certutil -d sql:.pki/nssdb -A -n lab -t C,, -i ca.pem`)
	var document, log strings.Builder
	cmd := host.Command("env", chromium.Command(home, "--dump-dom", url)...)
	cmd.Stdout, cmd.Stderr = &document, &log
	must.Do(t, cmd.Start())
	defer time.AfterFunc(3*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		t.Fatalf("chromium: %v: %s", err, &log)
	}
	return document.String() + log.String()
}

func TestChromiumAcceptsTheCertificatesOfTheCAThatItTrusts(t *testing.T) {
	z := lab.Start(t, lab.Options{})
	z.Push(lab.Busybox(t))
	authority := pebble.StartFor(t, z, pebble.Options{})
	authority.Point("shop.example.com", pebble.Port80(z.Host, "127.0.0.1"))
	z.Apply(site)
	z.WaitState("web", api.WorkloadReady)
	local := z.CLI("certificate", "ca").Stdout
	for _, visit := range []struct{ ca, url, want string }{
		{authority.Root, "http://shop.example.com/", "https://shop.example.com true h2"},
		{local, "http://shop.localhost/", "https://shop.localhost true h2"},
		{local, "https://one.box.test/", "https://one.box.test true h2"},
		{authority.Root, "https://shop.localhost/", "ERR_CERT_AUTHORITY_INVALID"},
	} {
		if got := open(t, z.Host, visit.ca, visit.url); !strings.Contains(got, visit.want) {
			t.Errorf("%s: want %q in:\n%.3000s", visit.url, visit.want, got)
		}
	}
}
