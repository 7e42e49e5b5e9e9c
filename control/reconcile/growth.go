package reconcile

import (
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// mustGrow reports whether its owner wants a shared volume larger than its pods have it, and its node and its namespace have the room.
func mustGrow(view state.View, v *state.Volume) bool {
	_, _, wanted := view.SharedOwner(v.Namespace, v.Name)
	node := state.Nodes.Get(view, v.Node)
	return wanted > v.ReservedMiB() && node != nil && node.Connected() && view.VolumeRoomMiB(node) >= wanted-v.ReservedMiB() &&
		view.CheckDiskCap(v.Namespace, wanted-v.ReservedMiB()) == nil
}

// growsMounted reports whether a volume grows under its pods. Otherwise it grows only while no pod has it.
func growsMounted(view state.View, v *state.Volume) bool {
	return state.Nodes.Get(view, v.Node).GrowsMountedVolumes()
}

// requestSizes counts a unit's own volumes at the sizes of the revision that its running pod has moved to.
// A size that does not fit would keep the node's room from others, so it counts only once the node has reached it.
func (p *pass) requestSizes(u *state.Unit) {
	pod := u.Content().Pod
	for _, name := range pod.UnitVolumes() {
		size := pod.Volumes[name].SizeMiB
		v := state.Volumes.Get(p.tx, u.VolumePrefix()+name)
		if v != nil && v.RequestedMiB != size && size-v.ReservedMiB() <= p.tx.VolumeRoomMiB(u.Node) {
			p.tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.RequestedMiB = size })
		}
	}
}

// isWorkingRun leaves out a run that cannot start, perhaps because the volume is too small for its first files.
func isWorkingRun(u *state.Unit) bool { return u.Run != nil && !cannotStart(u) }

// stopForGrowth keeps the outage short: runs finish first, then protected units drain, and only then do the other pods stop.
func stopForGrowth(tx *state.Tx, v *state.Volume, units []*state.Unit) {
	if slices.ContainsFunc(units, isWorkingRun) {
		return
	}
	if protected := filter(units, (*state.Unit).Protected); len(protected) > 0 {
		units = protected
	}
	for _, u := range units {
		stopFor(tx, u, api.ActionGrow, v)
	}
}

// awaitGrowth says why a unit must wait for a volume to grow. While runs and drains put that off, a service still gets its pods,
// unless they ask for the new size or could put it off further.
func (p *pass) awaitGrowth(u *state.Unit, v *state.Volume) (none state.PlacementFailure) {
	units := p.tx.UnitsMounting(v)
	runs, protected := filter(units, isWorkingRun), filter(units, (*state.Unit).Protected)
	waits := u.Run != nil || u.Content().Pod.SharedSizeMiB(p.w.Name, v.Name) > v.ReservedMiB()
	switch {
	case len(runs) > 0 && waits:
		return waiting("waiting for the run %s of %s to finish, so that the volume %s can grow", runs[0].Key, runs[0].Workload.Name, v.Name)
	case len(runs) > 0:
	case len(protected) > 0 && (waits || isPoolMember(u) || u.Content().Pod.Policy != nil):
		return waiting("waiting for the unit %s of %s to drain, so that the volume %s can grow",
			protected[0].Key, protected[0].Workload.Name, v.Name)
	case len(protected) == 0 && len(units) > 0:
		return waiting("waiting for the pods that have the volume %s to stop, so that it can grow", v.Name)
	}
	return none
}
