package e2e

import (
	"testing"

	"github.com/zero/zero/test/lab"
)

func TestIngress(t *testing.T) {
	z := start(t)
	equal(t, "proxies before any host name", len(z.Running(lab.Proxy)), 0)
	serve(z, "web", httpd("web", `{"name": "http", "port": 8080, "public": {"http": {"hosts": ["localhost.test"], "tls": "none"}}}`))
	z.Eventually(func() error {
		return z.Host.Command("curl", "-fsS", "-H", "Host: localhost.test", "http://127.0.0.1/").Run()
	})
}
