package place

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// diskNeed is how much more disk a pod takes, given the volumes that exist under a prefix, and the node that has those.
func diskNeed(s state.View, prefix string, content *state.Content) (mib int, node string) {
	for _, name := range slices.Sorted(maps.Keys(content.Pod.Volumes)) {
		wanted := content.Pod.Volumes[name]
		if v := state.Volumes.Get(s, prefix+name); v != nil {
			wanted.SizeMiB, node = wanted.SizeMiB-max(v.SizeMiB, v.RequestedMiB), v.Node
		}
		mib += max(0, wanted.SizeMiB)
	}
	return mib, node
}

// withDisk leaves out the nodes that are known to lack the disk for a pod's volumes.
// It refuses when that leaves none that could take the pod.
func withDisk(s state.View, nodes []*state.Node, u *state.Unit) (roomy []*state.Node, none state.PlacementFailure) {
	if len(u.Content().Pod.Volumes) == 0 {
		return nodes, none
	}
	need, _ := diskNeed(s, u.VolumePrefix(), u.Content())
	most, best := -1, ""
	for _, n := range nodes {
		switch room := s.VolumeRoomMiB(n); {
		case !n.Matches(u.Workload.Settings.Nodes):
		case room >= need || !n.Connected():
			roomy = append(roomy, n)
		case room > most:
			most, best = room, n.Name
		}
	}
	switch {
	case len(roomy) > 0:
		return roomy, none
	case best != "":
		return nil, state.PlacementFailure{Reason: shortOfDisk(need, best, most)}
	}
	return nodes, none
}

func shortOfDisk(need int, node string, room int) string {
	return fmt.Sprintf("the volumes need %d MiB more disk, and the node %s has %d MiB to spare; lower size_mib, "+
		"delete a snapshot or a volume, or free space there", need, node, room)
}

// lacksDisk says why the nodes cannot hold the volumes of a planned spec, if they cannot.
func lacksDisk(s state.View, planned *spec.Spec, content *state.Content) string {
	if len(content.Pod.Volumes) == 0 {
		return ""
	}
	room, units := map[string]int{}, 1
	var open []string // the nodes that a new unit may go to
	for name, n := range state.Nodes.All(s) {
		if n.Connected() {
			room[name] = s.VolumeRoomMiB(n)
			if n.Matches(planned.Settings.Nodes) {
				open = append(open, name)
			}
		}
	}
	if planned.Kind == spec.Service {
		units = *planned.Settings.Replicas
	}
	for key := range units {
		need, node := diskNeed(s, state.Key(planned.Namespace, record.VolumePrefix(planned.Name, strconv.Itoa(key))), content)
		if node == "" && len(open) > 0 {
			node = slices.MaxFunc(open, func(a, b string) int { return room[a] - room[b] })
		}
		if left, known := room[node]; known && left < need {
			return fmt.Sprintf("unit %d: %s", key, shortOfDisk(need, node, left))
		} else if known {
			room[node] -= need
		}
	}
	return ""
}
