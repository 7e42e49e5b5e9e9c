package place

import (
	"fmt"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// SurgeAdvice is the way out for a rollout that has no room for one more pod.
const SurgeAdvice = "set settings.rollout.max_unavailable to 1, so that an old pod stops first"

// Fit says whether the nodes have room for a planned spec. stored is the workload that it changes, or nil.
func Fit(s state.View, planned *spec.Spec, content *state.Content, stored *state.Workload) api.Fit {
	if short := lacksDisk(s, planned, content); short != "" {
		return api.Fit{Reason: short}
	}
	own, replacing := map[string]state.Usage{}, false
	if stored != nil && !planned.Kind.RunsToCompletion() {
		for _, u := range s.UnitsOf(stored) {
			if u.Pod.Wanted() && !u.Keyed {
				own[u.Pod.Node] = own[u.Pod.Node].Plus(state.Usage{Pods: 1, MemoryMiB: u.Pod.MemoryMiB, Ports: len(u.Pod.Leases)})
				replacing = replacing || !s.UpdatesInPlace(content, u.Content())
			}
		}
	}
	wanted, labels := 1, planned.Settings.Nodes
	if planned.Kind == spec.Service {
		wanted = planned.Settings.Size()
	}
	room, spare := 0, 0 // with and without what the workload holds now
	for name, n := range state.Nodes.All(s) {
		if !n.Matches(labels) || n.Draining {
			if !replacing {
				room += own[name].Pods // they stay where they are
			}
			continue
		}
		here := 0
		if !n.Lost() && canRun(n, content) {
			here = slots(n, content, n.Leaving.Plus(own[name]))
			spare += slots(n, content, n.Leaving)
		}
		if planned.Kind == spec.Daemon && here == 0 {
			return api.Fit{Reason: explain([]*state.Node{n}, labels, content, true).Reason}
		}
		room += here
	}
	switch {
	case room == 0 && wanted > 0:
		return api.Fit{Reason: explain(state.Nodes.List(s, ""), labels, content, false).Reason}
	case room < wanted:
		return api.Fit{Reason: fmt.Sprintf(
			"the nodes have room for %d of the %d pods, at %d MiB of memory each; lower settings.replicas or limits.memory_mib, "+
				"or add a node", room, wanted, content.MemoryMiB)}
	case replacing && spare == 0 && room == wanted && *planned.Settings.Rollout.MaxUnavailable == 0:
		return api.Fit{Reason: "the nodes have no room for the extra pod that the rollout starts with; " + SurgeAdvice}
	}
	return api.Fit{Fits: true}
}
