package lab

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/zero/zero/internal/must"
)

// Hub stands before a Registry and acts as Docker Hub does: it trades the login for a token, and counts each GET of a manifest as a pull.
type Hub struct {
	// Address is its host and port, with which the names of its images start.
	Address string
	Pulls   atomic.Int64

	registry     *Registry
	login        atomic.Pointer[hubLogin]
	tokenService atomic.Pointer[string]
}

type hubLogin struct{ password, token string }

// StartHub starts a Hub on the host of a registry.
func StartHub(t T, registry *Registry) *Hub {
	t.Helper()
	hub := &Hub{registry: registry}
	hub.ExpireLogin()
	hub.Address = hub.listen(t)
	return hub
}

func (h *Hub) listen(t T) (address string) {
	t.Helper()
	certificate, err := tls.LoadX509KeyPair(RegistryCA(t), RegistryCA(t)+".key")
	must.Do(t, err)
	listener, err := h.registry.listen("tcp", "127.0.0.1:0")
	must.Do(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(h.serve)},
		TLS: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return listener.Addr().String()
}

// SplitTokenService moves the token service to a port of its own, as a self-hosted GitLab has it.
func (h *Hub) SplitTokenService(t T) { h.tokenService.Store(new(h.listen(t))) }

// ExpireLogin makes the login and its tokens worthless. PullSecret then gives a new one.
func (h *Hub) ExpireLogin() { h.login.Store(&hubLogin{rand.Text(), rand.Text()}) }

// PullSecret is the current login, in the form of Docker's config.json.
func (h *Hub) PullSecret() []byte {
	return dockerConfig(h.Address, h.registry.User, h.login.Load().password)
}

func (h *Hub) serve(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	if r.Method == http.MethodPost { // OAuth's form, which containerd tries first
		user, password = r.PostFormValue("username"), r.PostFormValue("password")
	}
	login := h.login.Load()
	switch {
	case r.URL.Path == "/token" && user == h.registry.User && password == login.password:
		fmt.Fprintf(w, `{"token": %q, "access_token": %[1]q}`, login.token)
	case r.URL.Path == "/token":
		fmt.Fprint(w, `{"token": "anonymous", "access_token": "anonymous"}`) // which opens no private image
	case r.Header.Get("Authorization") != "Bearer "+login.token:
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service="hub"`,
			*cmp.Or(h.tokenService.Load(), &r.Host)))
		w.WriteHeader(http.StatusUnauthorized)
	default:
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
			h.Pulls.Add(1)
		}
		proxy := httputil.ReverseProxy{Transport: h.registry.http.Transport, Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(&url.URL{Scheme: "https", Host: h.registry.Address})
			request.Out.SetBasicAuth(h.registry.User, h.registry.Password)
		}}
		proxy.ServeHTTP(w, r)
	}
}
