package place

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/state"
)

// WhyNotHome says why the pods of some volumes could not run on a node if the volumes were there. It is empty if they could.
func WhyNotHome(view state.View, n *state.Node, volumes []*state.Volume) string {
	if n.Draining {
		return fmt.Sprintf("the node %s is drained; run `zero node undrain %[1]s`, or choose another", n.Name)
	}
	after, counted := *n, map[string]bool{}
	for _, v := range volumes {
		if old := state.Nodes.Get(view, v.Node); v.Image != nil && old != nil && old.Host.Architecture != n.Host.Architecture {
			return fmt.Sprintf("the volume %s keeps a root for %s, and the node %s is %s", v.Name, old.Host.Architecture, n.Name,
				n.Host.Architecture)
		}
		for _, w := range view.WorkloadsOfVolume(v.Volume) {
			if !n.Matches(w.Settings.Nodes) || !canRun(n, w.TargetContent()) {
				_, failure := obstacle(n, w.Settings.Nodes, w.TargetContent(), false)
				return fmt.Sprintf("%s cannot run on the node %s: %s", w.Name, n.Name, failure.Reason)
			}
		}
		for _, u := range slices.DeleteFunc(unitsOfVolume(view, v), func(u *state.Unit) bool { return counted[u.ID] || u.Run != nil }) {
			content := u.OwnContent()
			if slots(&after, content, state.Usage{}) == 0 {
				_, failure := obstacle(&after, u.Workload.Settings.Nodes, content, false)
				return fmt.Sprintf("the unit %s of %s would not fit on the node %s: %s", u.Key, u.Workload.Name, n.Name, failure.Reason)
			}
			counted[u.ID] = true
			after.Reserved.Pods++
			after.Reserved.MemoryMiB += content.MemoryMiB
			after.Reserved.MilliCPU += content.MilliCPU
			after.Reserved.Ports += content.Leases
		}
	}
	return ""
}

// unitsOfVolume lists those that have a volume or, if it is lost, that would start once it was back.
func unitsOfVolume(view state.View, v *state.Volume) []*state.Unit {
	if w := view.WorkloadForVolume(v.Volume); w != nil && v.Missing && !v.Shared() {
		_, key, _ := v.Parts()
		if u := view.FindUnit(w, key); u != nil && u.Stopped == "" {
			return []*state.Unit{u}
		}
	}
	return view.UnitsMounting(v)
}
