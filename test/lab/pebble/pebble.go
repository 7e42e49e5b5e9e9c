// Package pebble runs Let's Encrypt's test authority within a sealed test, with a DNS of its own in which the test makes the records.
package pebble

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// The first segments of the paths of an order's steps.
const (
	NewAccount    = "sign-me-up"
	UpdateAccount = "my-account"
	NewOrder      = "order-plz"
	Validate      = "chalZ"
	Finalize      = "finalize-order"
	Certificate   = "certZ"
)

// Options adjust an authority.
type Options struct {
	// Lifetime is that of its certificates. Default: 90 days.
	Lifetime time.Duration
	// EABKeys, by id, are the external accounts, one of which an account then needs.
	EABKeys map[string]string
}

// Authority is safe for concurrent use.
type Authority struct {
	// Directory is its URL, and Bundle what a client must trust to reach that. Root signs its certificates.
	Directory, Bundle, Root string

	t          lab.T
	management http.Handler
	log        lockedBuffer

	mutex       sync.Mutex
	sites       map[string]http.Handler
	delegations map[string]Dialer
	intercept   Interceptor
	counts      map[string]int
}

// Dialer connects to a name server.
type Dialer func(context.Context) (net.Conn, error)

// Interceptor stands before the authority, which is next. It is told the first segment of the request's path.
type Interceptor func(step string, w http.ResponseWriter, r *http.Request, next http.Handler)

// Start serves ACME on a listener at 127.0.0.1 until the test ends. All else that it listens on is on loopback too.
func Start(t lab.T, listener net.Listener, options Options) *Authority {
	t.Helper()
	if !sealed.Inside() {
		t.Fatalf("an authority runs only in a sealed test")
	}
	must.Do(t, os.Setenv("PEBBLE_VA_NOSLEEP", "1"))
	must.Do(t, os.Setenv("PEBBLE_AUTHZREUSE", "0")) // so that each order is validated
	a := &Authority{t: t, sites: map[string]http.Handler{}, delegations: map[string]Dialer{}, counts: map[string]int{}}
	sites := httptest.NewServer(http.HandlerFunc(a.visit))
	t.Cleanup(sites.Close)
	resolver := &dns.Server{Listener: must.Get(net.Listen("tcp", "127.0.0.1:0")), Handler: dns.HandlerFunc(a.resolve)}
	go func() { _ = resolver.ActivateAndServe() }()
	t.Cleanup(func() { resolver.Listener.Close() })

	logger, store := log.New(&a.log, "", 0), db.NewMemoryStore()
	for id, key := range options.EABKeys {
		must.Do(t, store.AddExternalAccountKeyByID(id, key))
	}
	profiles := map[string]ca.Profile{"default": {ValidityPeriod: uint64(options.Lifetime.Seconds())}}
	signer := ca.New(logger, store, "", "ecdsa", 0, 1, profiles)
	validator := va.New(logger, sites.Listener.Addr().(*net.TCPAddr).Port, 0, true, resolver.Listener.Addr().String(), store)
	front := wfe.New(logger, store, validator, signer, []string{"pebble.example"}, true, len(options.EABKeys) > 0, 0, 0)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: a.before(front.Handler()), ErrorLog: logger}}
	server.StartTLS()
	t.Cleanup(server.Close)
	a.Directory, a.management, a.Root = server.URL+wfe.DirectoryPath, front.ManagementHandler(), string(signer.GetRootCert(0).PEM())
	a.Bundle = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	return a
}

func (a *Authority) before(front http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		step, _, _ := strings.Cut(r.URL.Path[1:], "/")
		counting := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			front.ServeHTTP(counter{w, func() { a.locked(func() { a.counts[step]++ }) }}, r)
		})
		var intercept Interceptor
		a.locked(func() { intercept = a.intercept })
		if intercept == nil {
			counting(w, r)
		} else {
			intercept(step, w, r, counting)
		}
	})
}

type counter struct {
	http.ResponseWriter
	count func()
}

func (c counter) WriteHeader(status int) {
	if status < http.StatusBadRequest {
		c.count()
	}
	c.ResponseWriter.WriteHeader(status)
}

func (a *Authority) locked(f func()) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	f()
}

// Count says how many requests of a step the authority has granted.
func (a *Authority) Count(step string) (count int) {
	a.locked(func() { count = a.counts[step] })
	return count
}

// Intercept replaces the interceptor, or with nil removes it.
func (a *Authority) Intercept(intercept Interceptor) { a.locked(func() { a.intercept = intercept }) }

// Point makes a host name's address lead to a site.
func (a *Authority) Point(host string, site http.Handler) { a.locked(func() { a.sites[host] = site }) }

// Delegate has a name server asked for the TXT records of a name.
func (a *Authority) Delegate(name string, server Dialer) {
	a.locked(func() { a.delegations[name] = server })
}

// Log is all that the authority has logged.
func (a *Authority) Log() string { return a.log.String() }

// Advise sets the window in which the authority wants a chain's first certificate renewed.
func (a *Authority) Advise(chain []byte, start, end time.Time) {
	a.t.Helper()
	advice := fmt.Sprintf(`{"suggestedWindow": {"start": %q, "end": %q}}`, start.Format(time.RFC3339), end.Format(time.RFC3339))
	body := must.Get(json.Marshal(map[string]string{"Certificate": string(chain), "ARIResponse": advice}))
	answer, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/set-renewal-info/", bytes.NewReader(body))
	request.Header.Set("User-Agent", "lab")
	a.management.ServeHTTP(answer, request)
	if answer.Code != http.StatusOK {
		a.t.Fatalf("setting the renewal window: %s", answer.Body)
	}
}

func (a *Authority) site(host string) (site http.Handler) {
	a.locked(func() { site = a.sites[host] })
	return site
}

func (a *Authority) visit(w http.ResponseWriter, r *http.Request) {
	r.Host, _, _ = net.SplitHostPort(r.Host)
	a.site(r.Host).ServeHTTP(w, r)
}

func (a *Authority) resolve(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	name := strings.TrimSuffix(question.Name, ".")
	var server Dialer
	a.locked(func() { server = a.delegations[name] })
	switch {
	case server != nil:
		if answer, err := ask(server, query); err == nil && answer.Authoritative {
			reply = answer
		} else {
			reply.Rcode = dns.RcodeServerFailure
		}
	case a.site(name) == nil:
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeA:
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET},
			A: net.IPv4(127, 0, 0, 1)}}
	}
	_ = w.WriteMsg(reply)
}

func ask(server Dialer, query *dns.Msg) (*dns.Msg, error) {
	conn, err := server(context.Background())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answer, _, err := (&dns.Client{Timeout: lab.Timeout}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return answer, err
}

type lockedBuffer struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}
