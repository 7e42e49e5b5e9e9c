// Package server answers Zero's HTTP API and the link, from the engine's state.
package server

import (
	"cmp"
	"net/http"
	"net/netip"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/control/preauth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/control/webhooks"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Server holds what the routes need.
type Server struct {
	// Version is control's release.
	Version string
	Engine  *engine.Engine
	// Store has what is not in memory: history, members and blobs. Only the engine writes the state.
	Store     *store.Term
	Images    *images.Store
	Authority *auth.Authority
	Vault     *auth.Vault
	// Shared means that standbys use the store too.
	Shared bool
	// URL is where nodes reach control.
	URL string
	// Addresses are those that URL stands for.
	Addresses      []netip.Addr
	WebhookTargets webhooks.Targets
	// PodTokenLife, unless 0, replaces nodes.PodTokenLife.
	PodTokenLife time.Duration

	hub *nodes.Hub
	mux *http.ServeMux
	// recording keeps a push from being recorded between the listing of images and the removal of all others.
	recording sync.Mutex
	metrics   metrics
	// backups counts those under way, which need their images to stay.
	backups atomic.Int32
}

// Handler serves every route. Call it once.
func (s *Server) Handler() http.Handler {
	s.hub, s.mux = nodes.NewHub(s.Engine, s.Authority, s.Vault), http.NewServeMux()
	s.hub.Addresses, s.hub.PodTokenLife, s.hub.Release = s.Addresses, s.PodTokenLife, link.ThisRelease(s.Version)
	s.metrics = s.newMetrics()
	s.addRoutes()

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if err := s.Store.Check(); err != nil {
			w.Header().Set("Connection", "close")
			refuse(w, api.Errorf(api.Unavailable, "%v; try again", err))
			return
		}
		// The mux would redirect such a path, and a client would repeat its request on another route.
		if given := r.URL.EscapedPath(); given != "/v2/" && (given != path.Clean("/"+given) || given == "/v2") {
			refuse(w, errNoRoute)
			return
		}
		s.mux.ServeHTTP(w, r)
	})
}

func pattern(endpoint api.Endpoint) string { return endpoint.Method + " " + endpoint.Path }

// A handler returns an error only while that can still be the answer.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Server) handle(pattern string, handle handler) {
	s.mux.Handle(pattern, s.metrics.measure(pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := handle(w, r); err != nil {
			refuse(w, err)
		}
	}))
}

// call is a request whose token is good.
type call struct {
	*http.Request
	w        http.ResponseWriter
	token    state.Token
	endpoint api.Endpoint
}

func (s *Server) guard(endpoint api.Endpoint, handle func(call) error) {
	s.handle(pattern(endpoint), func(w http.ResponseWriter, r *http.Request) error {
		token, err := s.authorize(endpoint, r)
		if err != nil {
			return err
		}
		preauth.Admit(r)
		if err := cmp.Or(checkMetricsToken(token, endpoint), checkQuery(endpoint, r)); err != nil {
			return err
		}
		return s.whileAuthorized(call{audited(endpoint, r, token), w, token, endpoint}, handle)
	})
}

// serve adds a route that takes JSON and answers with it.
func serve[In, Out any](s *Server, route api.Route[In, Out], handle func(call, In) (Out, error)) {
	s.guard(route.Endpoint, func(c call) error {
		body, err := c.body()
		if err != nil {
			return err
		}
		var in In
		if _, none := any(in).(api.None); !none || len(body) > 0 {
			in, err = api.Decode[In](body)
			if err != nil {
				return err
			}
		}
		out, err := handle(c, in)
		if route.Method == http.MethodGet {
			err = cmp.Or(s.authorizeAgain(c), err)
		}
		if c.token.Principal != "" {
			hideLogs(&out)
		}
		if err == nil {
			answer(c.w, route.Status, out)
		}
		return err
	})
}

// read answers from the committed state.
func read[T any](s *Server, view func(*state.State) (T, error)) (out T, err error) {
	err = s.Engine.Read(func(cluster *state.State) (err error) {
		out, err = view(cluster)
		return err
	})
	return out, err
}

// write answers once a change is durable.
func write[T any](s *Server, c call, change func(*state.State, state.Moment) (T, error)) (out T, err error) {
	err = s.Engine.Write(c.Context(), func(cluster *state.State, at state.Moment) (err error) {
		out, err = change(cluster, at)
		c.describe(out)
		return err
	})
	return out, err
}
