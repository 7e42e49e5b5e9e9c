package server

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// openToPrincipals names the routes that manage units. Logs, exec and forward reach into pods, and are not among them.
var openToPrincipals = []string{
	api.ListUnits.Name, api.GetUnit.Name, api.CreateUnit.Name, api.UpdateUnit.Name, api.DeleteUnit.Name,
	api.StartUnit.Name, api.StopUnit.Name, api.ReleaseUnit.Name, api.Allocate.Name, api.ListEvents.Name,
}

// maxPrincipalBodyBytes has room for a unit's user data and labels. A pod may send many bodies at once.
const maxPrincipalBodyBytes = 512 << 10

// podPrincipal is the Principal of a pod's token, which is not stored.
const podPrincipal = "pod"

// hideLogs takes out of an answer what its units' containers have logged.
func hideLogs(answer any) {
	switch shown := answer.(type) {
	case *api.Unit:
		shown.HideLogs()
	case *api.Allocation:
		shown.Unit.HideLogs()
	case *api.Units:
		for i := range shown.Units {
			shown.Units[i].HideLogs()
		}
	}
}

// authorize checks a request's token, and that the token may do this.
func (s *Server) authorize(endpoint api.Endpoint, r *http.Request) (state.Token, error) {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	bearer = strings.TrimSpace(bearer)
	if !strings.EqualFold(scheme, "Bearer") {
		return state.Token{}, api.Errorf(api.Unauthorized, "this needs a token; send it as Authorization: Bearer TOKEN")
	}
	if strings.HasPrefix(bearer, link.PodTokenPrefix) {
		return s.authorizePod(bearer, endpoint, r)
	}
	token, err := s.checkToken(auth.Hash([]byte(bearer)))
	if err != nil || token.Principal == "" {
		return token, err
	}
	return token, s.Engine.Read(func(cluster *state.State) error {
		w, err := principalOf(cluster, token.Principal)
		if err != nil || w.ID != token.PrincipalID {
			return api.Errorf(api.Unauthorized,
				"the token %s stood for the principal of %s, which is gone; get another with `zero token create`",
				token.Name, token.Principal)
		}
		return checkScope(w, w.Current().Pod.Principal, endpoint, r)
	})
}

func (s *Server) authorizePod(bearer string, endpoint api.Endpoint, r *http.Request) (state.Token, error) {
	token, ok := link.VerifyPodToken(bearer, s.Vault.PodKey)
	if !ok || !time.Now().Before(token.ExpiresAt) {
		return state.Token{}, api.Errorf(api.Unauthorized,
			"the pod's token has expired or is not this cluster's; read credentials/token again for each request")
	}
	return state.Token{Name: "a pod's principal", Principal: podPrincipal, ExpiresAt: token.ExpiresAt},
		s.Engine.Read(func(cluster *state.State) error {
			if node := cluster.Nodes[token.Node]; node != nil {
				if u := node.Units[token.Pod]; u != nil && u.Pod.Live() && u.Content().Pod.Principal != nil {
					return checkScope(u.Workload, u.Content().Pod.Principal, endpoint, r)
				}
			}
			return api.Errorf(api.Unauthorized, "the token's pod has ended")
		})
}

func checkScope(w *state.Workload, principal *spec.Principal, endpoint api.Endpoint, r *http.Request) error {
	if slices.Contains(openToPrincipals, endpoint.Name) && r.PathValue("namespace") == w.Namespace &&
		slices.Contains(principal.Workloads, r.PathValue("name")) {
		return nil
	}
	return api.Errorf(api.Forbidden,
		"the principal of %s may only manage the units of %s, in the namespace %s; pod.principal.workloads lists them",
		w.Name, strict.List(principal.Workloads, "and"), w.Namespace)
}

// principalOf finds the workload NAMESPACE/NAME, which must have a principal.
func principalOf(cluster *state.State, name string) (*state.Workload, error) {
	namespace, name, ok := strings.Cut(name, "/")
	if !ok {
		return nil, invalidField("principal", "name", "must be NAMESPACE/NAME, such as default/matchmaker")
	}
	w, err := cluster.Workload(namespace, name)
	if err == nil && w.Current().Pod.Principal == nil {
		err = api.Errorf(api.Conflict, "%s has no principal; add pod.principal to its spec", name)
	}
	return w, err
}
