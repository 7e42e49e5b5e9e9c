package place

import (
	"fmt"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Demand is how much more room the pods of several specs take than their workloads hold now.
// It leaves runs out, since they take their turns.
type Demand struct{ pods, memoryMiB, milliCPU int }

// Add counts a planned spec in place of its workload.
func (d *Demand) Add(v state.View, planned *spec.Spec, content *state.Content) {
	wanted := 0
	switch planned.Kind {
	case spec.Service:
		wanted = planned.Settings.Size()
	case spec.Daemon:
		for _, n := range state.Nodes.All(v) {
			if n.Matches(planned.Settings.Nodes) && takesPods(n) {
				wanted++
			}
		}
	default:
		return
	}
	d.pods, d.memoryMiB, d.milliCPU = d.pods+wanted, d.memoryMiB+wanted*content.MemoryMiB, d.milliCPU+wanted*content.MilliCPU
	d.Remove(v, planned.Path())
}

// Remove counts on the room that the workload with a key holds, if there is one.
func (d *Demand) Remove(v state.View, key string) {
	for _, u := range state.Units.From(v, key+"/", "") {
		if u.Pod.Wanted() && !u.Keyed {
			d.pods, d.memoryMiB, d.milliCPU = d.pods-1, d.memoryMiB-u.Pod.MemoryMiB, d.milliCPU-u.Pod.MilliCPU
		}
	}
}

func takesPods(n *state.Node) bool { return n.Host != nil && !n.Lost() && !n.Draining }

// Fit says whether the nodes, taken together, have that much room.
func (d *Demand) Fit(v state.View) api.Fit {
	pods, memoryMiB, milliCPU := 0, 0, 0
	for _, n := range state.Nodes.All(v) {
		if takesPods(n) {
			pods += max(0, n.Host.MaxPods-n.Reserved.Pods+n.Leaving.Pods)
			memoryMiB += max(0, n.Host.MemoryMiB-n.Reserved.MemoryMiB+n.Leaving.MemoryMiB)
			milliCPU += freeMilliCPU(n, n.Leaving)
		}
	}
	switch {
	case d.memoryMiB > memoryMiB:
		return api.Fit{Reason: fmt.Sprintf("together the pods need %d MiB more memory, and the nodes have %d MiB free; "+
			"lower their limits or replicas, or add a node", d.memoryMiB, memoryMiB)}
	case d.milliCPU > milliCPU:
		return api.Fit{Reason: fmt.Sprintf("together the pods reserve %g more CPU, and the nodes have %g free; "+
			"lower their limits.cpu_reserved or replicas, or add a node", state.Cores(d.milliCPU), state.Cores(milliCPU))}
	case d.pods > pods:
		return api.Fit{Reason: fmt.Sprintf("together there are %d more pods, and the nodes take %d more; lower the replicas, or add a node",
			d.pods, pods)}
	}
	return api.Fit{Fits: true}
}
