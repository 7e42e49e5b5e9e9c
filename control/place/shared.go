package place

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// nodesToShare lists, by name, the nodes where a pod with some shared volumes may go: all of them if it has none.
// The first volume of a group settles where all its workloads run, so it goes to a node that suits every one.
func nodesToShare(specs sharing.Specs, volumes []string) (nodes []*state.Node, none state.PlacementFailure) {
	if len(volumes) == 0 {
		return state.Nodes.List(specs.View, ""), none
	}
	group := specs.GroupOf(volumes...)
	if home := state.Nodes.Get(specs.View, group.Node()); home != nil {
		return []*state.Node{home}, none
	}
	nodes = state.Nodes.List(specs.View, "")
	suitable := slices.Clone(nodes)
	var names []string
	for _, member := range group.Workloads {
		names = append(names, member.Name)
		content := &state.Content{Pod: &member.Pod}
		suitable = slices.DeleteFunc(suitable, func(n *state.Node) bool {
			return !n.Matches(member.Settings.Nodes) || n.Host != nil && !canRun(n, content)
		})
	}
	if len(suitable) > 0 {
		return suitable, none
	}
	if len(names) > 1 && len(nodes) > 0 { // otherwise each node's own obstacle says more
		return nil, state.PlacementFailure{Reason: fmt.Sprintf(
			"%s share volumes, so they must run on one node, and none has the labels, the architecture and a new enough agent for all; "+
				"change their settings.nodes, or add such a node", strict.List(names, "and"))}
	}
	return nodes, none
}

// withRoomForGroup narrows some nodes to those that would hold all the services and shared volumes of a group, if any would.
func withRoomForGroup(specs sharing.Specs, nodes []*state.Node, volumes []string) []*state.Node {
	var memoryMiB, diskMiB int
	for _, member := range specs.GroupOf(volumes...).Workloads {
		if member.Kind == spec.Service {
			stored := state.Workloads.Get(specs.View, member.Path())
			memoryMiB += member.Settings.Size() * stored.Current().MemoryMiB
		}
		for _, name := range member.Pod.SharedVolumes(member.Name) {
			diskMiB += member.Pod.SharedSizeMiB(member.Name, name)
		}
	}
	roomy := slices.DeleteFunc(slices.Clone(nodes), func(n *state.Node) bool {
		return !takesPods(n) || n.Host.MemoryMiB-n.Reserved.MemoryMiB < memoryMiB || specs.View.VolumeRoomMiB(n) < diskMiB
	})
	if len(roomy) == 0 {
		return nodes
	}
	return roomy
}
