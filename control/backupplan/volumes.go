package backupplan

import (
	"cmp"
	"slices"

	"github.com/zero/zero/control/place"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// maxTogether bounds the volumes that shared ones tie into one instant, since the writes to all of them wait meanwhile.
const maxTogether = 16

// Excluded reports whether a volume's workload keeps it out of backups.
func Excluded(view state.View, v *state.Volume) bool {
	_, _, inSpec := v.Parts()
	w := view.WorkloadForVolume(v.Volume)
	return w != nil && w.Settings.Backup.Excludes(inSpec)
}

// Wanted reports whether a whole backup must have a volume.
func Wanted(view state.View, v *state.Volume) bool {
	return v.SizeMiB > 0 && !v.SetAside() && !v.Discarded && !Excluded(view, v)
}

// Groups splits the volumes that a backup must have into those that are taken at one instant. Each group is on one node, and is
// all lost or not at all.
func Groups(view state.View) (groups [][]*state.Volume) {
	grouped := map[string]bool{}
	for _, v := range state.Volumes.All(view) {
		if grouped[v.ID] || !Wanted(view, v) {
			continue
		}
		together := slices.DeleteFunc(sharing.Companions(view, v), func(other *state.Volume) bool {
			return grouped[other.ID] || other.Node != v.Node || other.Missing != v.Missing || !Wanted(view, other)
		})
		split, at := len(together) > maxTogether, map[[2]string]int{}
		for _, member := range together {
			grouped[member.ID] = true
			var unit [2]string
			if split {
				unit[0], unit[1], _ = member.Parts()
			}
			if _, ok := at[unit]; !ok {
				at[unit], groups = len(groups), append(groups, nil)
			}
			groups[at[unit]] = append(groups[at[unit]], member)
		}
	}
	return groups
}

// Home chooses the node on which a volume is restored: where it or a companion is, or is being restored, or else the fit node with
// the most room for them all. The volume need not be listed yet.
func Home(view state.View, v *state.Volume) (*state.Node, error) {
	together, sizeMiB := sharing.Companions(view, v), 0
	for _, other := range append([]*state.Volume{v}, together...) {
		if other.Operation != nil && other.Operation.Action == api.ActionImport {
			return view.Node(other.Operation.Node)
		}
		if n := state.Nodes.Get(view, other.Node); n != nil && !other.Missing {
			return n, nil
		}
	}
	for _, other := range together {
		sizeMiB += other.SizeMiB
	}
	nodes := state.Nodes.List(view, "")
	room := func(n *state.Node) int {
		mib := view.VolumeRoomMiB(n)
		for _, busy := range view.BusyVolumesOn(n.Name) { // its node may not have reserved that yet
			mib -= busy.Operation.SizeMiB
		}
		return mib
	}
	slices.SortStableFunc(nodes, func(a, b *state.Node) int { return room(b) - room(a) })
	why := ""
	for _, n := range nodes {
		if !n.Connected() {
			continue
		}
		obstacle := cmp.Or(WhyUnfit(n), place.WhyNotHome(view, n, together))
		if obstacle == "" && room(n) < sizeMiB {
			obstacle = "the node " + n.Name + " has too little disk to spare"
		}
		if obstacle == "" {
			return n, nil
		}
		why = cmp.Or(why, obstacle)
	}
	return nil, api.Errorf(api.Conflict, "no node can take the volume %s: %s", v.Name, cmp.Or(why, "none is connected"))
}
