package place

import (
	"cmp"
	"fmt"

	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// SurgeAdvice is the way out for a rollout that has no room for one more pod.
const SurgeAdvice = "set settings.rollout.max_unavailable to 1, so that an old pod stops first"

// Fit says whether the namespace's caps and the nodes have room for a planned spec. stored is the workload that it changes, or nil.
// If it has shared volumes, it must be among the changes of specs.
func Fit(specs sharing.Specs, planned *spec.Spec, content *state.Content, stored *state.Workload) api.Fit {
	nodes, failure := nodesToShare(specs, content.SharedVolumes(planned.Name))
	if why := cmp.Or(overCaps(specs.View, planned, content, stored), failure.Reason, lacksDisk(specs, nodes, planned, content)); why != "" {
		return api.Fit{Reason: why}
	}
	if !content.Shares || len(nodes) < 2 {
		return fitOn(specs.View, nodes, planned, content, stored)
	}
	for i := range nodes {
		if fit := fitOn(specs.View, nodes[i:i+1], planned, content, stored); fit.Fits {
			return fit
		}
	}
	return api.Fit{Reason: cmp.Or(fitOn(specs.View, nodes, planned, content, stored).Reason,
		"its shared volumes keep all its pods on one node, and none has room for them; lower settings.replicas or limits.memory_mib")}
}

func fitOn(s state.View, nodes []*state.Node, planned *spec.Spec, content *state.Content, stored *state.Workload) api.Fit {
	own, replacing := map[string]state.Usage{}, false
	if stored != nil && !planned.Kind.RunsToCompletion() {
		for _, u := range s.UnitsOf(stored) {
			if u.Pod.Wanted() && !u.Keyed {
				own[u.Pod.Node] = own[u.Pod.Node].Plus(state.UsageOf(u.Pod))
				replacing = replacing || !s.KeepsPod(u, content)
			}
		}
	}
	wanted, labels := 1, planned.Settings.Nodes
	if planned.Kind == spec.Service {
		wanted = planned.Settings.Size()
	}
	room, spare := 0, 0 // with and without what the workload holds now
	for _, n := range nodes {
		if !n.Matches(labels) || n.Draining {
			if !replacing {
				room += own[n.Name].Pods // they stay where they are
			}
			continue
		}
		here := 0
		if !n.Lost() && canRun(n, content) {
			here = slots(n, content, n.Leaving.Plus(own[n.Name]))
			spare += slots(n, content, n.Leaving)
		}
		if planned.Kind == spec.Daemon && here == 0 {
			return api.Fit{Reason: explain([]*state.Node{n}, labels, content, true).Reason}
		}
		room += here
	}
	switch {
	case room == 0 && wanted > 0:
		return api.Fit{Reason: explain(nodes, labels, content, false).Reason}
	case room < wanted && content.Shares && len(nodes) == 1:
		return api.Fit{Reason: fmt.Sprintf("the node %s, which has its shared volumes, has room for %d of the %d pods; "+
			"lower settings.replicas or limits.memory_mib", nodes[0].Name, room, wanted)}
	case room < wanted:
		each, fields := fmt.Sprintf("%d MiB of memory", content.MemoryMiB), memoryField(content)
		if content.MilliCPU > 0 {
			each, fields = fmt.Sprintf("%s and %g CPU", each, state.Cores(content.MilliCPU)), fields+" or limits.cpu_reserved"
		}
		return api.Fit{Reason: fmt.Sprintf("the nodes have room for %d of the %d pods, at %s each; "+
			"lower settings.replicas or %s, or add a node",
			room, wanted, each, fields)}
	case replacing && spare == 0 && room == wanted && *planned.Settings.Rollout.MaxUnavailable == 0:
		return api.Fit{Reason: "the nodes have no room for the extra pod that the rollout starts with; " + SurgeAdvice}
	}
	return api.Fit{Fits: true}
}
