// Package server answers Zero's HTTP API and the link, from the engine's state.
package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/control/webhooks"
	"github.com/zero/zero/schemas"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Server holds what the routes need.
type Server struct {
	// Version is control's release.
	Version string
	Engine  *engine.Engine
	// History is the store, for the revisions that are not in memory.
	History   *store.Term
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
	s.hub.Addresses = s.Addresses
	s.hub.PodTokenLife = s.PodTokenLife

	s.metrics, s.hub.Release = s.newMetrics(), link.ThisRelease(s.Version)
	s.serveObservation()

	serve(s, api.ListWorkloads, s.listWorkloads)
	serve(s, api.GetWorkload, s.getWorkload)
	serve(s, api.DeleteWorkload, s.deleteWorkload)
	s.guard(api.PlanWorkload.Endpoint, s.planWorkload)
	serve(s, api.PlanRollback, s.planRollback)
	serve(s, api.ApplyWorkload, s.applyWorkload)
	serve(s, api.RestartWorkload, s.restartWorkload)
	serve(s, api.ListRevisions, s.listRevisions)
	serve(s, api.GetRevision, s.getRevision)
	serve(s, api.StartRun, s.startRun)
	serve(s, api.CancelRun, s.cancelRun)

	serve(s, api.ListUnits, s.listUnits)
	serve(s, api.GetUnit, s.getUnit)
	s.serveUnits()
	s.guard(api.UnitLogs.Endpoint, s.unitLogs)
	s.guard(api.UnitExec.Endpoint, s.unitExec)
	s.guard(api.UnitForward.Endpoint, s.unitForward)

	s.serveVolumes()

	serve(s, api.ListNamespaces, s.listNamespaces)
	serve(s, api.CreateNamespace, s.createNamespace)
	serve(s, api.DeleteNamespace, s.deleteNamespace)
	serve(s, api.ListSecrets, s.listSecrets)
	serve(s, api.PutSecret, s.putSecret)
	serve(s, api.DeleteSecret, s.deleteSecret)
	serve(s, api.ListTokens, s.listTokens)
	serve(s, api.CreateToken, s.createToken)
	serve(s, api.RevokeToken, s.revokeToken)
	serve(s, api.ListImages, s.listImages)
	s.guard(api.PushImage.Endpoint, s.pushImage)
	serve(s, api.DeleteImage, s.deleteImage)
	serve(s, api.ListNodes, s.listNodes)
	serve(s, api.GetNode, s.getNode)
	serve(s, api.LabelNode, s.labelNode)
	serve(s, api.DrainNode, s.setDraining(true))
	serve(s, api.UndrainNode, s.setDraining(false))
	serve(s, api.RemoveNode, s.forgetNode)
	serve(s, api.CreateJoinToken, s.createJoinToken)
	s.serveControls()
	s.serveBackups()
	s.serveGrants()

	s.handle(pattern(api.GetSpecSchema.Endpoint), document(schemas.SpecSchema))
	s.handle(pattern(api.GetOpenAPI.Endpoint), document(schemas.OpenAPI))

	s.handle("POST "+link.JoinPath, s.hub.Join)
	s.handle("POST "+link.RenewPath, s.hub.Renew)
	s.handle("POST "+link.LeavePath, s.hub.Leave)
	s.handle("DELETE "+link.LeavePath, s.hub.Leave)
	s.handle("GET "+link.SessionPath, s.hub.Session)
	s.handle("GET "+link.CallPath+"{call}", s.hub.DialBack)
	s.handle("/v2/", s.registry(s.Images.Handler(s.hub.MayPull, s.fetchImage)))
	s.handle("/", s.unknownRoute)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if err := s.History.Check(); err != nil {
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

var errNoRoute = api.Errorf(api.NotFound, "there is no such route; %s lists them", api.GetOpenAPI.Path)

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
			if in, err = api.Decode[In](body); err != nil {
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

func (c call) body() ([]byte, error) {
	most := int64(api.MaxBodyBytes)
	if c.token.Principal != "" {
		most = maxPrincipalBodyBytes
	}
	tooLarge := api.Errorf(api.TooLarge, "a request's body has %d MiB at most, and a principal's %d KiB; send less", api.MaxBodyBytes>>20, maxPrincipalBodyBytes>>10)
	if c.ContentLength > most {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.Body, most))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	}
	if err != nil {
		return nil, api.Errorf(api.Invalid, "the request's body was cut short or came too slowly; send it again")
	}
	return body, c.Context().Err() // the token may have ended meanwhile
}

func answer[T any](w http.ResponseWriter, status int, value T) {
	if status == http.StatusNoContent {
		w.WriteHeader(status)
		return
	}
	body, err := json.Marshal(&value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		slog.Error("control cannot encode an answer", "error", err)
		status, body = http.StatusInternalServerError, []byte(`{"error":{"code":"internal","message":"the answer cannot be encoded; see control's log","details":[]}}`)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n'))
}

func refuse(w http.ResponseWriter, err error) {
	refusal := api.AsError(err)
	switch refusal.Code {
	case api.Unauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case api.Unavailable, api.Exhausted:
		w.Header().Set("Retry-After", "1")
	case api.Internal:
		if !errors.Is(err, context.Canceled) {
			slog.Error("a request has failed", "error", err)
		}
	}
	answer(w, refusal.Code.HTTPStatus(), api.ErrorBody{Error: refusal})
}

func (s *Server) unknownRoute(w http.ResponseWriter, r *http.Request) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, matched := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); matched != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		return errNoRoute
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	answer(w, http.StatusMethodNotAllowed, api.ErrorBody{Error: api.Errorf(api.Invalid, "this route takes %s", strings.Join(allowed, " or "))})
	return nil
}

func document(content []byte) handler {
	return func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(content)
		return nil
	}
}

// liftWriteTimeout lets an answer take as long as its reader likes.
func liftWriteTimeout(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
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
