package setup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

func outboundOf(t *testing.T, saved install.Outbound, unset []string, args ...string) (install.Outbound, error) {
	t.Helper()
	flags := newOutboundFlags()
	must.Do(t, flags.Parse(args))
	return flags.over(saved, unset)
}

func TestOutboundFlagsReplaceWhatIsSavedAndTheRestStays(t *testing.T) {
	saved := install.Outbound{Mirrors: []string{"old.test"}, Proxy: "http://old.test", NoProxy: []string{".lan"}, CAs: "old"}
	got, err := outboundOf(t, saved, []string{"trust-ca"}, "--registry-mirror=a.test", "--registry-mirror=ghcr.io=b.test",
		"--proxy=http://me:$pw@proxy.test:3128")
	want := `ZERO_REGISTRY_MIRRORS="a.test,ghcr.io=b.test"\nHTTPS_PROXY="http://me:\$pw@proxy.test:3128"\nNO_PROXY=".lan"\n`
	if text := strings.ReplaceAll(got.Environment(), "\n", `\n`); err != nil || text != want {
		t.Errorf("got %s, %v", text, err)
	}
	for flag, cause := range map[string]string{
		"--proxy=me:hunter2@proxy.test": "--proxy takes", "--proxy=http://me:hunter2#@proxy.test": "percent-encoded",
		"--registry-mirror=http://a.test": "HTTPS alone", "--trust-ca=/missing": "no such file", "--trust-ca=/dev/zero": "larger than",
		"--trust-ca=/dev/null": "no certificate", "--trust-ca=/": "is a directory",
	} {
		if _, err := outboundOf(t, saved, nil, flag); err == nil || !strings.Contains(err.Error(), cause) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestOnlyTheCertificatesOfACAFileAreKeptHoweverItWasSaved(t *testing.T) {
	certificate, key := string(must.Get(os.ReadFile(lab.RegistryCA(t)))), string(must.Get(os.ReadFile(lab.RegistryCA(t)+".key")))
	windows := must.Get(unicode.UTF16(unicode.LittleEndian,
		unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(certificate, "\n", "\r\n")))
	for _, content := range []string{certificate, key + certificate, "\ufeff" + certificate, windows} {
		file := filepath.Join(t.TempDir(), "ca.pem")
		must.Do(t, os.WriteFile(file, []byte(content), 0o600))
		if got, err := outboundOf(t, install.Outbound{CAs: "old"}, nil, "--trust-ca", file); err != nil || got.CAs != certificate {
			t.Errorf("got %q, %v from %.40q", got.CAs, err, content)
		}
	}
}
