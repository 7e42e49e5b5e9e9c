package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const (
	plainHost       = "plain.test"
	secureHost      = "secure.test"
	backEndPage     = "hello\n"
	loadConnections = 32
)

// backEndConfig serves the page at two ports, since a port has one route, and nginx's own counts at a third.
const backEndConfig = `user www-data;
pid /run/nginx.pid;
events {}
http {
	access_log off;
	keepalive_requests 1000000000;
	server { listen 8080; listen 8081; return 200 "` + backEndPage + `"; }
	server { listen 8082; location / { stub_status; } }
}
`

const backEndSpec = `{"name": "back", "pod": {
	"containers": [{"name": "nginx", "image": "back:lab", "limits": {"cpu": 2, "cpu_reserved": 1}}],
	"listens": [
		{"name": "plain", "port": 8080, "public": {"http": {"hosts": ["` + plainHost + `"], "tls": "none"}}},
		{"name": "secure", "port": 8081, "public": {"http": {"hosts": ["` + secureHost + `"], "tls": {"secret": "certificate"}}}},
		{"name": "counts", "port": 8082}]}}`

// backEnd is an nginx pod that Zero serves at plainHost and secureHost.
type backEnd struct {
	*zeroSide
	address netip.Addr
	// certificateFile holds the certificate of secureHost and its key.
	certificateFile string
	web             *http.Client
}

func (t *trial) startBackEnd() *backEnd {
	b := &backEnd{zeroSide: t.side.(*zeroSide)}
	certificate, key := lab.SelfSigned(time.Now().Add(-time.Hour), time.Now().AddDate(0, 3, 0), secureHost)
	b.certificateFile = t.write("certificate.pem", "%s%s", certificate, key)
	b.zero.PutSecret("certificate", []byte(certificate+key))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	b.web = &http.Client{Timeout: lab.Timeout, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := strings.Cut(address, ":")
			return t.host.Dial(ctx, network, "127.0.0.1:"+port)
		},
	}}
	t.shell("mount --bind " + t.write("hosts", "127.0.0.1 localhost %s %s\n", plainHost, secureHost) + " /etc/hosts") // for wrk

	b.zero.Push(lab.Nginx(t).With("back:lab", image.Layer{"/etc/nginx/nginx.conf": {Text: backEndConfig}}))
	b.zero.Apply(backEndSpec)
	b.address = b.zero.WaitState("back", api.WorkloadReady)[0].Address
	b.zero.Eventually(func() error { return b.check(b.zeroProxy()) })
	return b
}

// check asks a proxy for the page, with TLS and without.
func (b *backEnd) check(p proxy) error { return errors.Join(b.ask(p.url(false)), b.ask(p.url(true))) }

func (b *backEnd) ask(url string) error {
	request, err := http.NewRequestWithContext(b.t.ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := b.web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK || string(page) != backEndPage {
		return fmt.Errorf("%s answers %s: %q", url, response.Status, page)
	}
	return err
}

// counts gives the connections and the requests that the pod has had.
func (b *backEnd) counts() (connections, requests int) {
	page, err := lab.Get(b.t.ctx, b.t.host, fmt.Sprintf("http://%s:8082/", b.address))
	b.t.must(err)
	_, figures, _ := strings.Cut(page, "requests\n")
	_, err = fmt.Sscan(figures, new(int), &connections, &requests)
	b.t.must(err)
	return connections, requests
}

// loadResult is what wrk has measured. Its times are in microseconds.
type loadResult struct {
	Requests int     `json:"requests"`
	Failures int     `json:"failures"`
	Duration float64 `json:"duration"`
	P99      float64 `json:"p99"`
}

// wrkScript prints a loadResult. It has no hook for each answer, which would slow wrk.
const wrkScript = `function done(summary, latency)
	local e = summary.errors
	io.write(string.format('{"requests": %d, "failures": %d, "duration": %d, "p99": %d}',
		summary.requests, e.connect + e.read + e.write + e.status + e.timeout, summary.duration, latency:percentile(99)))
end
`

func (r loadResult) rate() float64 { return float64(r.Requests) * 1e6 / r.Duration }

// confirm holds the result against what the back end has had meanwhile. Wrk takes any status under 400 for success,
// but the back end answers only 200, so every request must have reached it.
func (r loadResult) confirm(connections, requests int) error {
	switch {
	case r.Failures > 0:
		return fmt.Errorf("%d requests failed, beside %d answers", r.Failures, r.Requests)
	case r.Requests == 0 || requests < r.Requests:
		return fmt.Errorf("there were %d answers, and the back end had %d requests", r.Requests, requests)
	case connections > 2*loadConnections+r.Requests/100:
		return fmt.Errorf("%d requests took %d connections to the back end, so those are not kept alive", r.Requests, connections)
	}
	return nil
}

// load sends requests as fast as they are answered, and fails the trial unless each got the page.
func (b *backEnd) load(url string, length time.Duration) (result loadResult) {
	t := b.t
	args := append(t.debianProgram(filepath.Join(t.peers, "debian/wrk"), "usr/bin/wrk"), "--threads", "1",
		"--connections", fmt.Sprint(loadConnections), "--duration", length.String(), "--script", t.write("wrk.lua", "%s", wrkScript), url)
	connectionsBefore, requestsBefore := b.counts()
	output, err := t.command(args[0], args[1:]...).CombinedOutput()
	if err == nil {
		err = json.Unmarshal(output[strings.LastIndexByte(string(output), '\n')+1:], &result)
	}
	if err == nil {
		connections, requests := b.counts()
		err = result.confirm(connections-connectionsBefore, requests-requestsBefore)
	}
	if err != nil {
		t.Fatalf("loading %s: %v\n%s", url, err, output)
	}
	return result
}
