package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Volume describes a volume.
func Volume(s state.View, v *state.Volume) api.Volume {
	shown := api.Volume{
		ID: v.ID, Name: v.Name, Node: v.Node, SizeMiB: v.SizeMiB, UsedMiB: v.UsedMiB, CreatedAt: v.CreatedAt,
		Snapshots: slices.Clone(v.Snapshots), Shared: v.Shared(), MountedBy: sharing.Specs{View: s, Namespace: v.Namespace}.Users(v.Name),
	}
	shown.State, shown.Reason = volumeState(s, v)
	if v.Image != nil {
		name, _, _ := strings.Cut(v.Image.Image, "@")
		shown.Image = name + "@" + v.Image.Digest
	}
	if v.Operation != nil {
		shown.Operation = new(Operation(s, v.Operation, v.Progress))
	}
	return shown
}

func volumeState(s state.View, v *state.Volume) (api.VolumeState, string) {
	workload, key, _ := v.Parts()
	switch w, node := s.WorkloadForVolume(v.Volume), state.Nodes.Get(s, v.Node); {
	case v.Missing || node == nil:
		return api.VolumeLost, volumeops.WhyMissing(s, v)
	case node.Lost():
		return api.VolumeLost, fmt.Sprintf("the node %s is silent; bring it back, or if it is gone for good run `zero node forget %[1]s`",
			v.Node)
	case v.SizeMiB == 0:
		return api.VolumeCreating, ""
	case v.Discarded:
		return api.VolumeOrphaned, "it is being deleted"
	case v.SetAside():
		return api.VolumeOrphaned, "it is set aside; export it, or delete it"
	case v.Shared() && (w == nil || w.ID != v.WorkloadID):
		return api.VolumeOrphaned, fmt.Sprintf("apply %s with this shared volume and settings.adopt_volumes to use it", workload)
	case w != nil && w.ID != v.WorkloadID && w.Kind == spec.Service:
		return api.VolumeOrphaned, fmt.Sprintf("run `zero unit start %s %s --adopt-volumes` to use it, or set settings.adopt_volumes",
			workload, key)
	case w == nil || w.ID != v.WorkloadID:
		return api.VolumeOrphaned, fmt.Sprintf("apply a stateful %s with settings.adopt_volumes to use it", workload)
	case v.Keyed && v.UnitID != "" && s.FindUnit(w, key) == nil:
		return api.VolumeOrphaned, fmt.Sprintf("run `zero unit start %s %s --adopt-volumes` to use it", workload, key)
	case v.RequestedMiB > 0:
		return api.VolumeInUse, ""
	}
	return api.VolumeUnused, ""
}

// lostHome is the silent node that has a unit's volumes, if one does.
func lostHome(s state.View, u *state.Unit) *state.Node {
	if n := state.Nodes.Get(s, s.VolumesNode(u)); n != nil && n.Lost() {
		return n
	}
	return nil
}

func lostVolumesReason(s state.View, n *state.Node) string {
	return silence(s, n) + "; if the machine is gone for good, `zero node forget " + n.Name +
		"` releases the unit, without the volumes that are there"
}

// Operation describes an operation that is under way, with what its node has said of its progress.
func Operation(s state.View, o *record.Operation, progress string) api.Operation {
	shown := o.Operation
	switch node := state.Nodes.Get(s, o.Node); {
	case o.Finished():
	case node == nil || !node.Connected():
		shown.Progress = fmt.Sprintf("waiting for the node %s to connect", o.Node)
	case o.Streaming && o.CaughtUp:
		shown.Progress = "stopping its pods, and copying their last changes"
	case o.Streaming && o.Action == api.ActionMove:
		shown.Progress = cmp.Or(progress, "starting")
	case o.Streaming:
		shown.Progress = cmp.Or(progress, "carrying the archive")
	case !o.Order.Due:
		shown.Progress = "waiting for the pods that have it to stop"
	default:
		shown.Progress = cmp.Or(progress, "starting")
	}
	return shown
}
