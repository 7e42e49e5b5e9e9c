package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// startProxy is an HTTP proxy with a login, and the only way to the names that it is given. It gives its URL.
func startProxy(t *testing.T, host *sealed.Host, targets map[string]string) string {
	t.Helper()
	listener := must.Get(host.Listen("tcp", "127.0.0.1:0"))
	tunnel := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:secret")) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		target, err := host.Dial(t.Context(), "tcp", targets[r.Host])
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer target.Close()
		caller, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		var copying sync.WaitGroup
		defer copying.Wait()
		defer caller.Close()
		_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
		copying.Go(func() {
			_, _ = io.Copy(target, caller)
			target.Close()
		})
		_, _ = io.Copy(caller, target)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(tunnel)}}
	server.Start()
	t.Cleanup(server.Close)
	return "http://me:secret@" + listener.Addr().String()
}

func TestImagesComeFromMirrorsAndThroughAProxy(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	mirror, registry := lab.StartRegistry(t, host), lab.StartRegistry(t, host)
	hub := lab.StartHub(t, registry)
	proxy := startProxy(t, host, map[string]string{"hub.lab.test:443": hub.Address, "mirror.lab.test:443": mirror.Address})
	z := lab.Start(t, lab.Options{Host: host, Env: []string{"SSL_CERT_FILE=" + lab.RegistryCA(t), "HTTPS_PROXY=" + proxy,
		"ZERO_REGISTRY_MIRRORS=hub.lab.test=down.lab.test,hub.lab.test=mirror.lab.test/hub"}})
	version := func(name, text string) image.Image {
		return lab.Busybox(t).With(name, image.Layer{"/version": {Text: text}})
	}
	mirror.Push(version("hub/team/mirrored:1", "the mirror's"))
	registry.Push(version("team/mirrored:1", "the registry's"))
	registry.Push(version("team/other:1", "the registry's alone"))
	_, password, err := spec.RegistryLogin(hub.PullSecret(), hub.Address)
	must.Do(t, err)
	z.PutSecret("login", fmt.Appendf(nil, `{"auths": {"hub.lab.test": {"username": %q, "password": %q},
		"mirror.lab.test": {"username": %q, "password": %q}}}`, registry.User, password, mirror.User, mirror.Password))
	run := func(name string) string {
		z.Apply(workload(name, ofImage("hub.lab.test/team/"+name+":1", stay, `"pull_secret": "login"`)))
		z.WaitUnit(name, "to be ready", func(u api.Unit) bool { return u.State == api.UnitReady })
		return z.CLI("exec", name, "--", "cat", "/version").Stdout
	}

	equal(t, "the image", run("mirrored"), "the mirror's")
	equal(t, "the pulls spent at the registry", hub.Pulls.Load(), 0)
	equal(t, "an image that no mirror has", run("other"), "the registry's alone")
}
