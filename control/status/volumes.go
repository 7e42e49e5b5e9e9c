package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// Volume describes a volume.
func Volume(s *state.State, v *state.Volume) api.Volume {
	shown := api.Volume{
		ID: v.ID, Name: v.Name, Node: v.Node, SizeMiB: v.SizeMiB, UsedMiB: v.UsedMiB, CreatedAt: v.CreatedAt,
		Snapshots: slices.Clone(v.Snapshots),
	}
	shown.State, shown.Reason = volumeState(s, v)
	if v.Operation != nil {
		shown.Operation = new(Operation(s, v.Operation))
	}
	return shown
}

func volumeState(s *state.State, v *state.Volume) (api.VolumeState, string) {
	workload, key, _ := v.Parts()
	switch w, node := s.Namesake(v), s.Nodes[v.Node]; {
	case v.Missing || node == nil:
		return api.VolumeLost, reconcile.WhyMissing(s, v)
	case node.Lost:
		return api.VolumeLost, fmt.Sprintf("the node %s is silent; bring it back, or if it is gone for good run `zero node forget %[1]s`",
			v.Node)
	case v.SizeMiB == 0:
		return api.VolumeCreating, ""
	case v.SetAside():
		return api.VolumeOrphaned, "it is set aside; export it, or delete it"
	case w == nil || w.ID != v.WorkloadID:
		return api.VolumeOrphaned, fmt.Sprintf("apply a stateful %s with settings.adopt_volumes to use it", workload)
	case v.Keyed && v.UnitID != "" && !w.HasUnit(key):
		return api.VolumeOrphaned, fmt.Sprintf("run `zero unit start %s %s --adopt-volumes` to use it", workload, key)
	case v.ClaimedMiB > 0:
		return api.VolumeInUse, ""
	}
	return api.VolumeUnused, ""
}

// lostHome is the silent node that has a unit's volumes, if one does.
func lostHome(s *state.State, u *state.Unit) *state.Node {
	if n := s.Nodes[s.VolumesNode(u)]; n != nil && n.Lost {
		return n
	}
	return nil
}

func lostVolumesReason(s *state.State, n *state.Node) string {
	return silence(s, n) + "; if the machine is gone for good, `zero node forget " + n.Name +
		"` releases the unit, without the volumes that are there"
}

// Operation describes an operation that is under way.
func Operation(s *state.State, o *state.Operation) api.Operation {
	shown := o.Operation
	switch node := s.Nodes[o.Node]; {
	case o.Finished():
	case node == nil || !node.Connected:
		shown.Progress = fmt.Sprintf("waiting for the node %s to connect", o.Node)
	case o.Carrying:
		shown.Progress = cmp.Or(o.Progress, "carrying the archive")
	case !o.Order.Due:
		shown.Progress = "waiting for the unit's pod to stop"
	default:
		shown.Progress = cmp.Or(o.Progress, "starting")
	}
	return shown
}
