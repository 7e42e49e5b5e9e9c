package place

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/strict"
)

// nodesToShare lists, by name, the nodes where a pod with some shared volumes may go: all of them if it has none.
// The first volume of a group settles where all its workloads run, so it goes to a node that suits every one.
func nodesToShare(specs sharing.Specs, volumes []string) (nodes []*state.Node, none state.PlacementFailure) {
	group := specs.GroupOf(volumes...)
	if home := state.Nodes.Get(specs.View, group.Node()); home != nil {
		return []*state.Node{home}, none
	}
	nodes = state.Nodes.List(specs.View, "")
	if len(group.Workloads) < 2 || len(nodes) == 0 {
		return nodes, none
	}
	var names []string
	for _, member := range group.Workloads {
		names = append(names, member.Name)
		content := &state.Content{Pod: &member.Pod}
		nodes = slices.DeleteFunc(nodes, func(n *state.Node) bool {
			return !n.Matches(member.Settings.Nodes) || n.Host != nil && !canRun(n, content)
		})
	}
	if len(nodes) == 0 {
		return nil, state.PlacementFailure{Reason: fmt.Sprintf(
			"%s share volumes, so they must run on one node, and none has the labels, the architecture and a new enough agent for all; "+
				"change their settings.nodes, or add such a node", strict.List(names, "and"))}
	}
	return nodes, none
}
