package e2b

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

const (
	defaultTemplate = "base"
	maxForks        = 100
	forksAtOnce     = 8
)

func (b *Bridge) restRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				refuse(w, err)
			}
		})
	}
	onSandbox := func(pattern string, serve func(sandbox, api.Unit, http.ResponseWriter, *http.Request) error) {
		handle(pattern, func(w http.ResponseWriter, r *http.Request) error {
			s, err := b.sandbox(r.PathValue("id"))
			if err != nil {
				return err
			}
			u, err := s.get(r.Context())
			if err != nil {
				return err
			}
			return serve(s, u, w, r)
		})
	}
	handle("POST /sandboxes", b.create)
	handle("GET /v2/sandboxes", b.list)
	onSandbox("GET /sandboxes/{id}", sandbox.show)
	onSandbox("DELETE /sandboxes/{id}", sandbox.kill)
	onSandbox("POST /sandboxes/{id}/timeout", sandbox.setTimeout)
	onSandbox("POST /sandboxes/{id}/pause", sandbox.pause)
	onSandbox("POST /sandboxes/{id}/connect", sandbox.connect)
	onSandbox("POST /sandboxes/{id}/resume", sandbox.connect)
	onSandbox("POST /sandboxes/{id}/fork", sandbox.fork)
	handle("/", func(_ http.ResponseWriter, r *http.Request) error { return unservedRoute(r) })
	return mux
}

// template gives the workload that a caller means by a name.
func (b *Bridge) template(name string) (string, error) {
	switch {
	case slices.Contains(b.Templates, name):
		return name, nil
	case name == defaultTemplate:
		return b.Templates[0], nil
	}
	return "", api.Errorf(api.NotFound, "there is no template %.80q; zero e2b serves %s", name, strict.List(b.Templates, "and"))
}

// connection is what an SDK needs to use a sandbox.
type connection struct {
	identity
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken,omitzero"`
}

func (s sandbox) connection() *connection {
	c := &connection{identity: s.identity(), AccessToken: s.accessToken()}
	if s.isPrivate() {
		c.TrafficToken = s.trafficToken()
	}
	return c
}

func (b *Bridge) create(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(r.Body, maxRequestBytes)
	if err != nil {
		return err
	}
	request, err := parseNewSandbox(body)
	if err != nil {
		return err
	}
	template, err := b.template(request.Template)
	if err != nil {
		return err
	}
	s := sandbox{b, template, newID(template, request.isPrivate())}
	start := unitStart(request.Metadata, request.Variables, request.seconds())
	if request.AutoPause {
		start.OnExpiry = api.ExpiryStops
	}
	if err := s.create(r.Context(), start); err != nil {
		return err
	}
	answer(w, http.StatusCreated, s.connection())
	return nil
}

func unitStart(metadata, variables map[string]string, seconds int) api.UnitStart {
	start := api.UnitStart{Labels: api.LabelChanges{}, TTLSeconds: &seconds, OnExpiry: api.ExpiryDeletes}
	for name, value := range metadata {
		start.Labels[name] = &value
	}
	if len(variables) > 0 {
		start.Env, start.Labels[variablesLabel] = variables, new("true")
	}
	return start
}

// metadataOf leaves out the labels that a sandbox has published itself, since programs find a user's sandbox by its metadata.
func metadataOf(u api.Unit) map[string]string {
	metadata := maps.Clone(u.Labels)
	maps.DeleteFunc(metadata, func(name, _ string) bool {
		return strings.HasPrefix(name, ownLabels) || slices.Contains(u.PublishedLabels, name)
	})
	return metadata
}

func (s sandbox) show(u api.Unit, w http.ResponseWriter, _ *http.Request) error {
	answer(w, http.StatusOK, s.describe(u))
	return nil
}

func (s sandbox) kill(_ api.Unit, w http.ResponseWriter, r *http.Request) error {
	if err := s.remove(r.Context()); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s sandbox) setTimeout(u api.Unit, w http.ResponseWriter, r *http.Request) error {
	request, err := readRequest[lifetime](r, "timeout")
	if err != nil {
		return err
	}
	if isPaused(u) {
		return api.Errorf(api.Conflict, "the sandbox %s is paused, and has no timeout; connect to it, which sets one", s.id)
	}
	if err := s.setTTL(r.Context(), request.seconds()); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// pause keeps the files alone. The SDKs ask for memory too unless they are told otherwise, so that is no reason to refuse.
func (s sandbox) pause(u api.Unit, w http.ResponseWriter, r *http.Request) error {
	if _, err := readRequest[struct{}](r, "memory"); err != nil {
		return err
	}
	if err := s.checkKeepsRoot(u, "pause"); err != nil {
		return err
	}
	if err := s.stop(r.Context()); err != nil { // a paused one too, which completes a pause that failed halfway
		return err
	}
	if isPaused(u) {
		return api.Errorf(exists, "the sandbox %s is paused already", s.id)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// connect resumes a paused sandbox. It only ever extends the timeout of one that runs.
func (s sandbox) connect(u api.Unit, w http.ResponseWriter, r *http.Request) error {
	request, err := readRequest[lifetime](r, "timeout")
	if err != nil {
		return err
	}
	start, status := api.UnitStart{}, http.StatusOK
	if isPaused(u) {
		status = http.StatusCreated
	}
	// A resume that fails is not undone, since another caller's may have succeeded. So its timeout must not delete files that were safe.
	if isPaused(u) && onTimeout(u) == api.ExpiryDeletes {
		start.OnExpiry, start.Labels = api.ExpiryStops, api.LabelChanges{resumingLabel: new("true")}
	}
	if isPaused(u) || request.endsAfter(u.ExpiresAt) {
		start.TTLSeconds = new(request.seconds())
	}
	if start.TTLSeconds != nil || u.State != api.UnitReady {
		started, err := s.start(r.Context(), start)
		switch {
		case started.ID != "" && started.ID != u.ID: // it was killed meanwhile, and the start has made an empty one
			return errors.Join(s.notFound(), s.remove(r.Context()))
		case err != nil:
			return err
		}
		u = started
	}
	if u.Labels[resumingLabel] != "" {
		if err := s.finishResume(r.Context()); err != nil {
			return err
		}
	}
	answer(w, status, s.connection())
	return nil
}

type forkRequest struct {
	lifetime
	Count *int `json:"count"`
}

type forkResult struct {
	Sandbox *connection `json:"sandbox,omitzero"`
	Error   *restError  `json:"error,omitzero"`
}

func (s sandbox) fork(u api.Unit, w http.ResponseWriter, r *http.Request) error {
	request, err := readRequest[forkRequest](r, "timeout", "count")
	if err != nil {
		return err
	}
	count := *cmp.Or(request.Count, new(1))
	if count < 1 || count > maxForks {
		return api.Errorf(api.Invalid, "count must be from 1 to %d", maxForks)
	}
	if err := s.checkKeepsRoot(u, "fork"); err != nil {
		return err
	}
	if u.Labels[variablesLabel] != "" && len(u.Env) == 0 {
		return api.Errorf(api.Forbidden, `a fork gets the sandbox's variables, and to read them zero e2b needs "logs" in principal.allow`)
	}
	start := unitStart(metadataOf(u), u.Env, request.seconds())
	start.From, start.OnExpiry = s.id, onTimeout(u)
	results := make([]forkResult, count)
	var forks errgroup.Group
	forks.SetLimit(forksAtOnce)
	for i := range results {
		forks.Go(func() error {
			fork := sandbox{s.bridge, s.template, newID(s.template, s.isPrivate())}
			if err := fork.create(r.Context(), start); err != nil {
				results[i].Error = asRESTError(err)
			} else {
				results[i].Sandbox = fork.connection()
			}
			return nil
		})
	}
	_ = forks.Wait() // each result has its own error
	answer(w, http.StatusCreated, results)
	return nil
}
