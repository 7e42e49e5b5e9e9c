package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Node describes a node.
func Node(s state.View, n *state.Node) api.Node {
	shown := api.Node{
		Name: n.Name, Connected: n.Connected(), Draining: n.Draining, Labels: n.Labels, Subnet: n.Subnet,
		MeshAddress: n.Mesh.Endpoint, PublicAddress: n.PublicAddress(), Pods: n.Reserved.Pods, ReservedMemoryMiB: n.Reserved.MemoryMiB,
		ReservedCPU: state.Cores(n.Reserved.MilliCPU),
	}
	if n.Host != nil {
		shown.Host = *n.Host
	}
	shown.Host.Warnings = slices.Concat(shown.Host.Warnings, n.Report.NetworkWarnings)
	if n.Ingress().HTTP.Reason == state.OldAgentServesNoHosts && s.HasRoutes() {
		shown.Host.Warnings = append(shown.Host.Warnings, link.HostsNotServed+": "+state.OldAgentServesNoHosts)
	}
	if n.Session.Refused != "" {
		shown.Host.Warnings = append(shown.Host.Warnings, n.Session.Refused)
	}
	switch {
	case n.Lost():
		shown.State, shown.Reason = api.NodeSilent, silence(s, n)+"; if the machine is gone for good, run `zero node forget "+n.Name+"`"
	case !n.Connected():
		shown.State = api.NodeConnecting
	case !n.Draining:
		shown.State = api.NodeReady
	case n.Reserved.Pods == 0:
		shown.State = api.NodeDrained
	default:
		shown.State, shown.Reason = api.NodeDraining, drainAwaits(s, n)
	}
	return shown
}

func silence(s state.View, n *state.Node) string {
	text := fmt.Sprintf("the node %s has been silent since %s; check that its agent runs and can reach control",
		n.Name, n.Session.SilentSince.UTC().Format("2006-01-02 15:04:05 MST"))
	if s.MajorityUnreachable() && state.Nodes.Len(s) > 1 {
		text += "; most nodes are silent, so control suspects its own network and replaces nothing"
	}
	return text
}

// lostReason says what becomes of a live pod on a silent node.
func lostReason(s state.View, u *state.Unit) string {
	n := u.Node
	if u.Content().HasVolumes() {
		return lostVolumesReason(s, n)
	}
	if w := u.Workload; w.Kind == spec.Service && !w.Stateful && !u.Keyed && !s.MajorityUnreachable() && (!u.Retiring || !u.Protected()) {
		return silence(s, n) + "; a new unit replaces this one if it stays away"
	}
	return silence(s, n) + "; if the machine is gone for good, `zero node forget " + n.Name + "` releases the unit"
}

// drainAwaits names what holds a drain up: a workload with nowhere to go, or else any that is left.
func drainAwaits(s state.View, n *state.Node) string {
	var left []*state.Workload
	for _, u := range s.UnitsOn(n.Name) {
		if u.Pod.Live() && u.Workload.Kind != spec.Daemon && !slices.Contains(left, u.Workload) {
			left = append(left, u.Workload)
		}
	}
	if len(left) == 0 {
		return "waiting for its daemons to stop"
	}
	slices.SortFunc(left, func(a, b *state.Workload) int { return cmp.Compare(a.Key, b.Key) })
	for _, w := range left {
		if shown := Workload(s, w); shown.State == api.WorkloadStalled {
			return fmt.Sprintf("%s/%s cannot move: %s", w.Namespace, w.Name, shown.Reason)
		}
	}
	if w := left[0]; w.Kind.RunsToCompletion() {
		return fmt.Sprintf("waiting for a run of %s/%s to finish; `zero cancel` ends it", w.Namespace, w.Name)
	}
	return fmt.Sprintf("waiting for %s/%s to move", left[0].Namespace, left[0].Name)
}
