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
)

// permission is what a route asks of its caller. A route whose permission is the zero one refuses everybody.
type permission struct {
	// noToken means that the route takes no API token, and anyToken that every one will do.
	noToken, anyToken bool
	// role is needed in the path's namespace.
	role api.Role
	// anywhere means that the path names no namespace. The role in any lets the call in, and the handler authorizes each object.
	anywhere bool
	// metrics lets a token for Prometheus in too.
	metrics bool
	// principal lets one in too that lists the path's workload, and that has allow in its spec unless that is empty.
	principal bool
	allow     spec.Access
}

var (
	// public needs nothing.
	public = permission{noToken: true}
	// ownCredential is a route that checks a node's certificate or a join token itself.
	ownCredential = permission{noToken: true}
	anyToken      = permission{anyToken: true}
	readMetrics   = permission{role: api.Admin, metrics: true}
	administer    = permission{role: api.Admin}
)

// inNamespace needs a role in the path's namespace.
func inNamespace(role api.Role) permission { return permission{role: role} }

// anywhere needs a role in some namespace. The handler must filter what it lists with Has, and check the rest with Require.
func anywhere(role api.Role) permission { return permission{role: role, anywhere: true} }

func (p permission) orPrincipal() permission { return p.orPrincipalWith("") }

func (p permission) orPrincipalWith(allow spec.Access) permission {
	p.principal, p.allow = true, allow
	return p
}

var errNoPermission error = api.Errorf(api.Forbidden, "this route declares no permission, so nobody may call it")

// podPrincipal is the Principal of a pod's token, which is not stored.
const podPrincipal = "pod"

// caller is whoever holds a good token.
type caller struct {
	api.Identity
	token *record.Token
	// scope is set for a principal.
	scope *scope
}

// authorize checks that a request's token has a permission. It gives the caller if the token is good, even if it lacks the permission.
func (s *Server) authorize(needs permission, r *http.Request) (*caller, error) {
	view := s.Engine.View()
	token, scope, err := s.authenticate(view, r)
	if err != nil {
		return nil, err
	}
	who := &caller{token: token, scope: scope}
	who.Identity = api.Identity{Name: token.Name, Kind: api.TokenWithRoles, Roles: view.RolesOf(token), ExpiresAt: token.ExpiresAt}
	switch {
	case token.Metrics:
		who.Kind = api.TokenForMetrics
	case scope != nil:
		who.Kind, who.Principal = api.TokenForPrincipal, scope.of.Key
	}
	err = who.check(needs, r)
	if err != nil && scope != nil { // a pod's refused calls must not keep its connections open
		return nil, err
	}
	return who, err
}

func (c *caller) check(needs permission, r *http.Request) error {
	switch {
	case needs.anyToken:
		return nil
	case needs.role == "":
		return errNoPermission
	case c.token.Metrics && !needs.metrics:
		return api.Errorf(api.Forbidden, "the token %s may only read metrics; get another with `zero token create`", c.Name)
	case c.token.Metrics:
		return nil
	case c.scope != nil:
		return c.scope.check(needs, r)
	case needs.anywhere:
		return c.RequireAnywhere(needs.role, "this")
	}
	return c.Require(needs.role, r.PathValue("namespace"), "this")
}

// checkUnchanged refuses a call that has outlasted its token or one of its roles, since another namespace may have that role's name now.
func (c *caller) checkUnchanged(view state.View) error {
	switch {
	case c.token.Principal == podPrincipal:
		return nil
	case state.Tokens.Get(view, c.token.Hash) == nil:
		return errRevoked
	case len(c.token.Roles) > 0 && !slices.Equal(view.RolesOf(c.token), c.Roles):
		return api.Errorf(api.Unavailable, "a namespace in which the token %s had a role was deleted meanwhile; try again", c.Name)
	}
	return nil
}

var errRevoked = api.Errorf(api.Unauthorized, "the token was revoked or is not this cluster's; get another with `zero token create`")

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
	token := view.TokenWithHash(auth.Hash([]byte(bearer)))
	switch {
	case token == nil || token.Join:
		return nil, nil, errRevoked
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
	return &record.Token{Hash: "pod:" + token.Pod, Name: "principal/" + u.WorkloadKey, Principal: podPrincipal, ExpiresAt: token.ExpiresAt},
		&scope{u.Content().Pod.Principal, u.Workload}, nil
}
