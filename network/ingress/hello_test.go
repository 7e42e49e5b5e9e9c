package ingress

import (
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

func TestAHandshakeWakesTheOneServiceOfItsHostName(t *testing.T) {
	r := newRig(t)
	sleeper := func(host, path string) *Service {
		return &Service{Holds: true, Routes: []Route{{Port: "http", Hosts: []string{host}, Path: path, TLS: true}}}
	}
	r.apply(Change{Services: map[string]*Service{
		"blog": sleeper("blog.lab.test", "/"), "shop": sleeper("shop.lab.test", "/"), "api": sleeper("shop.lab.test", "/api"),
	}})
	for _, host := range []string{"shop.lab.test", "other.lab.test", "blog.lab.test"} {
		must.Get(tls.Dial("tcp", r.secure, &tls.Config{RootCAs: r.roots, ServerName: host})).Close()
		if woken := len(r.Holding()) > 0; woken != (host == "blog.lab.test") {
			t.Errorf("after a handshake for %s, something is woken: %v", host, woken)
		}
	}
	lab.Eventually(t, func() error {
		if load := r.Loads()["blog"]; load.Open > 0 || load.Held > 0 {
			return fmt.Errorf("the handshake still counts: %+v", load)
		}
		return nil
	})
}
