package place

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// diskNeed is how much more disk a unit's own volumes take, given those that exist under a prefix, and the node that has those.
func diskNeed(s state.View, prefix string, content *state.Content) (mib int, node string) {
	for _, name := range content.Pod.UnitVolumes() {
		wanted := content.Pod.Volumes[name].SizeMiB
		if v := state.Volumes.Get(s, prefix+name); v != nil {
			wanted, node = wanted-v.ReservedMiB(), v.Node
		}
		mib += max(0, wanted)
	}
	return mib, node
}

// sharedDiskNeed is how much more disk the shared volumes of a workload's pod take. It does not wait for another's to grow.
func sharedDiskNeed(specs sharing.Specs, workload string, content *state.Content) (mib int) {
	for _, name := range content.SharedVolumes(workload) {
		if v := state.Volumes.Get(specs.View, state.Key(specs.Namespace, name)); v != nil {
			mib += max(0, content.Pod.SharedSizeMiB(workload, name)-v.ReservedMiB())
		} else {
			mib += specs.SizeMiB(name)
		}
	}
	return mib
}

// withDisk leaves out the nodes that are known to lack the disk for a pod's volumes.
// It refuses when that leaves none that could take the pod.
func withDisk(s state.View, nodes []*state.Node, u *state.Unit) (roomy []*state.Node, none state.PlacementFailure) {
	if !u.Content().HasVolumes() {
		return nodes, none
	}
	need, _ := diskNeed(s, u.VolumePrefix(), u.Content())
	need += sharedDiskNeed(sharing.Specs{View: s, Namespace: u.Workload.Namespace}, u.Workload.Name, u.Content())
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

// lacksDisk says why some nodes cannot hold the volumes of a planned spec, if they cannot.
func lacksDisk(specs sharing.Specs, nodes []*state.Node, planned *spec.Spec, content *state.Content) string {
	if !content.HasVolumes() {
		return ""
	}
	s, room, units := specs.View, map[string]int{}, 1
	var open []string // the nodes that a new unit may go to
	for _, n := range nodes {
		if n.Connected() {
			room[n.Name] = s.VolumeRoomMiB(n)
			if n.Matches(planned.Settings.Nodes) {
				open = append(open, n.Name)
			}
		}
	}
	if need := sharedDiskNeed(specs, planned.Name, content); content.Shares && len(open) > 0 {
		node := slices.MaxFunc(open, func(a, b string) int { return room[a] - room[b] })
		if room[node] < need {
			return shortOfDisk(need, node, room[node])
		}
		room[node], open = room[node]-need, []string{node}
	}
	if planned.Kind == spec.Service && planned.Stateful {
		units = planned.Settings.Size()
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
