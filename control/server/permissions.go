package server

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// permission is what a route asks of its caller. A route whose permission is the zero one refuses everybody.
type permission int

const (
	// public needs nothing.
	public permission = iota + 1
	// ownCredential is a route that takes no API token, and checks a node's certificate or a join token itself.
	ownCredential
	// readMetrics is all that a token for Prometheus has.
	readMetrics
	// manageUnits is all that a principal has, for the workloads that it names. Logs, exec and forward reach into pods, and are not that.
	manageUnits
	administer
)

var errNoPermission error = api.Errorf(api.Forbidden, "this route declares no permission, so nobody may call it")

// podPrincipal is the Principal of a pod's token, which is not stored.
const podPrincipal = "pod"

// authorize checks that a request's token has a permission. It gives the token if that is good, even if it lacks the permission.
func (s *Server) authorize(needs permission, r *http.Request) (*record.Token, error) {
	view := s.Engine.View()
	token, scope, err := s.authenticate(view, r)
	switch {
	case err != nil:
		return nil, err
	case needs < readMetrics:
		return token, errNoPermission
	case token.Metrics && needs != readMetrics:
		return token, api.Errorf(api.Forbidden, "the token %s may only read metrics; get another with `zero token create`", token.Name)
	case scope != nil && (needs != manageUnits || !scope.covers(r)):
		return nil, api.Errorf(api.Forbidden,
			"the principal of %s may only manage the units of %s, in the namespace %s; pod.principal.workloads lists them",
			scope.of.Name, strict.List(scope.Workloads, "and"), scope.of.Namespace)
	}
	return token, nil
}

// scope is what a principal may manage.
type scope struct {
	*spec.Principal
	of *state.Workload
}

func (s *scope) covers(r *http.Request) bool {
	return r.PathValue("namespace") == s.of.Namespace && slices.Contains(s.Workloads, r.PathValue("name"))
}

// authenticate finds a request's token, with its scope if it is a principal's.
func (s *Server) authenticate(view state.View, r *http.Request) (*record.Token, *scope, error) {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	bearer = strings.TrimSpace(bearer)
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, nil, api.Errorf(api.Unauthorized, "this needs a token; send it as Authorization: Bearer TOKEN")
	}
	if strings.HasPrefix(bearer, link.PodTokenPrefix) {
		return s.authenticatePod(view, bearer)
	}
	token := state.Tokens.Get(view, auth.Hash([]byte(bearer)))
	switch {
	case token == nil || token.Join:
		return nil, nil, api.Errorf(api.Unauthorized,
			"the token was revoked or is not this cluster's; get another with `zero token create`")
	case token.Expired(time.Now()):
		return nil, nil, api.Errorf(api.Unauthorized, "the token %s expired at %s; get another with `zero token create`",
			token.Name, token.ExpiresAt.Format(time.RFC3339))
	case token.Principal == "":
		return token, nil, nil
	}
	w, err := commands.PrincipalOf(view, token.Principal)
	if err != nil || w.ID != token.PrincipalID {
		return nil, nil, api.Errorf(api.Unauthorized,
			"the token %s stood for the principal of %s, which is gone; get another with `zero token create`", token.Name, token.Principal)
	}
	return token, &scope{w.Current().Pod.Principal, w}, nil
}

func (s *Server) authenticatePod(view state.View, bearer string) (*record.Token, *scope, error) {
	token, ok := link.VerifyPodToken(bearer, s.Vault.PodKey)
	if !ok || !time.Now().Before(token.ExpiresAt) {
		return nil, nil, api.Errorf(api.Unauthorized,
			"the pod's token has expired or is not this cluster's; read credentials/token again for each request")
	}
	u := view.UnitOfPod(token.Node, token.Pod)
	if u == nil || !u.Pod.Live() || u.Content().Pod.Principal == nil {
		return nil, nil, api.Errorf(api.Unauthorized, "the token's pod has ended")
	}
	return &record.Token{Name: "a pod's principal", Principal: podPrincipal, ExpiresAt: token.ExpiresAt},
		&scope{u.Content().Pod.Principal, u.Workload}, nil
}

// readsLogs reports whether the caller may see what containers have written.
func (c call) readsLogs() bool { return c.token.Principal == "" }
