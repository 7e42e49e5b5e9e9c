package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// scope is what a principal may manage.
type scope struct {
	*spec.Principal
	of *state.Workload
}

func (s *scope) check(needs permission, r *http.Request) error {
	name := r.PathValue("name")
	covered := slices.Contains(s.Workloads, name)
	if needs.allow == spec.AllowVolumes {
		covered = name == "" || s.ownsVolume(name) // the list has no name, and is filtered
	}
	switch {
	case !needs.principal || !covered || r.PathValue("namespace") != s.of.Namespace:
		return api.Errorf(api.Forbidden,
			"the principal of %s may only manage the units of %s, in the namespace %s; pod.principal.workloads lists them",
			s.of.Name, strict.List(s.Workloads, "and"), s.of.Namespace)
	case needs.allow != "" && !s.Allows(needs.allow):
		return api.Errorf(api.Forbidden, "this needs %q in the pod.principal.allow of %s", needs.allow, s.of.Name)
	}
	return nil
}

// ownsVolume reports whether a volume is named after one of the principal's workloads.
func (s *scope) ownsVolume(name string) bool {
	workload, _, _ := strings.Cut(name, ".")
	return slices.Contains(s.Workloads, workload)
}
