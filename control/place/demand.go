package place

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Demand is how much more room the pods of several specs take than their workloads hold now.
// It leaves runs out, since they take their turns.
type Demand struct {
	pods, memoryMiB, milliCPU int
	// uses are by namespace.
	uses map[string]api.Use
}

// wantedPods is how many pods a planned service or daemon keeps.
func wantedPods(v state.View, planned *spec.Spec) (wanted int) {
	if planned.Kind == spec.Service {
		return planned.Settings.Size()
	}
	for _, n := range state.Nodes.All(v) {
		if n.Matches(planned.Settings.Nodes) && takesPods(n) {
			wanted++
		}
	}
	return wanted
}

// Add counts a planned spec in place of its workload.
func (d *Demand) Add(v state.View, planned *spec.Spec, content *state.Content) {
	if planned.Kind.RunsToCompletion() {
		return
	}
	wanted := wantedPods(v, planned)
	d.pods, d.memoryMiB, d.milliCPU = d.pods+wanted, d.memoryMiB+wanted*content.MemoryMiB, d.milliCPU+wanted*content.MilliCPU
	if v.Capped(planned.Namespace) {
		d.addUse(planned.Namespace, plannedUse(v, planned, content))
	}
	d.Remove(v, planned.Path())
}

// Remove counts on the room that the workload with a key holds, if there is one.
func (d *Demand) Remove(v state.View, key string) {
	namespace, _, _ := strings.Cut(key, "/")
	for _, u := range state.Units.From(v, key+"/", "") {
		if u.Pod.Wanted() && !u.Keyed {
			d.pods, d.memoryMiB, d.milliCPU = d.pods-1, d.memoryMiB-u.Pod.MemoryMiB, d.milliCPU-u.Pod.MilliCPU
			d.addUse(namespace, u.Use.Times(-1))
		}
	}
}

func (d *Demand) addUse(namespace string, use api.Use) {
	if d.uses == nil {
		d.uses = map[string]api.Use{}
	}
	d.uses[namespace] = d.uses[namespace].Plus(use)
}

func takesPods(n *state.Node) bool { return n.Host != nil && !n.Lost() && !n.Draining }

// Fit says whether the namespaces' caps and the nodes, taken together, have that much room.
func (d *Demand) Fit(v state.View) api.Fit {
	for _, namespace := range slices.Sorted(maps.Keys(d.uses)) {
		if over := v.OverCap(namespace, d.uses[namespace], v.UseOf(namespace).Leaving); over != "" {
			return api.Fit{Reason: "together the pods need another " + over}
		}
	}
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
