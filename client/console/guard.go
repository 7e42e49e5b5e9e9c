package console

import (
	"crypto/rand"
	"crypto/subtle"
	"io"
	"net/http"
	"sync/atomic"
)

// contentPolicy lets a page load only the console's own files, and lets its script make HTML in one place.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types view"

const keyHeader = "Console-Key"

// guard admits one browser. That trades the link's ticket for a key, keeps it in the storage of the console's origin, and sends it
// in a header. A cookie would also go to every other port of 127.0.0.1, and with the requests that other sites cause.
type guard struct {
	host, ticket, key string
	// admitted is closed once the ticket is used.
	admitted chan struct{}
	used     atomic.Bool
}

func newGuard(host string) *guard {
	return &guard{host: host, ticket: rand.Text(), key: rand.Text(), admitted: make(chan struct{})}
}

// withHost refuses any other name for the console's address, as a site has that points its own name at 127.0.0.1.
func (g *guard) withHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		if r.Host != g.host {
			http.Error(w, "The console answers only at http://"+g.host+"/.", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *guard) withKey(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !g.carries(r, g.key) {
			http.Error(w, "This is not the browser that the console was opened in, or this page is of an earlier console. "+
				"Reload it, or run zero console again.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *guard) exchangeTicket(w http.ResponseWriter, r *http.Request) {
	switch {
	case !g.carries(r, g.ticket):
		http.Error(w, "This link is not of the console that runs now. Open the one that zero console printed.", http.StatusUnauthorized)
	case g.used.Swap(true):
		http.Error(w, "This link works once, and has been used. If that was not you, stop zero console now. "+
			"Run it again for another browser.", http.StatusUnauthorized)
	default:
		close(g.admitted)
		_, _ = io.WriteString(w, g.key) // the browser may have left
	}
}

// carries reports whether a request has a secret, and does not come from another origin's page.
func (g *guard) carries(r *http.Request, secret string) bool {
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	if origin != "" && origin != "http://"+g.host || site != "" && site != "same-origin" {
		return false
	}
	return subtle.ConstantTimeCompare([]byte(r.Header.Get(keyHeader)), []byte(secret)) == 1
}
