package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/api"
)

// SharedVolumes is the controller of shared volumes, by their keys. It stops the pods of whatever workloads have one, when it must be
// unmounted. Each workload's own pass starts them again.
var SharedVolumes = engine.Controller{
	Kind: "shared volume", Triggers: sharedTriggers,
	Reconcile: func(tx *state.Tx, key string) (never time.Time) {
		if v := state.Volumes.Get(tx, key); v != nil {
			settleShared(tx, v)
		}
		return never
	},
}

func sharedTriggers(view state.View, changes db.Changes, wake func(string, time.Duration)) {
	wakeShared := func(volumes ...*state.Volume) {
		for _, v := range volumes {
			if v.Shared() {
				wake(v.Key(), 0)
			}
		}
	}
	for _, change := range state.Volumes.Writes(changes) {
		if volumeChanged(change.Old, change.New) {
			wakeShared(change.Either())
		}
	}
	for _, change := range state.Workloads.Writes(changes) {
		wakeShared(view.SharedVolumesAround(change)...)
	}
	// The unit and its revision may be gone with the pod, so this goes by the pod's node.
	nodes := map[string]bool{}
	for _, change := range state.Units.Writes(changes) {
		if change.Old != nil && change.Old.Pod.Live() && (change.New == nil || !change.New.Pod.Live()) {
			nodes[change.Old.Pod.Node] = true
		}
	}
	for _, change := range state.Nodes.Writes(changes) {
		if state.NodeChanged(change.Old, change.New) || change.New.Report.RoomMiB > change.Old.Report.RoomMiB {
			nodes[change.Key] = true
		}
	}
	for node := range nodes {
		wakeShared(view.VolumesOn(node)...)
	}
}

func isRun(u *state.Unit) bool { return u.Run != nil }

func settleShared(tx *state.Tx, v *state.Volume) {
	units := tx.UnitsMounting(v)
	_, _, wanted := tx.SharedOwner(v.Namespace, v.Name)
	switch {
	case len(units) == 0:
		settleUnmounted(tx, v)
	case v.Operation.Replaces():
		for _, u := range units {
			stopFor(tx, u, v)
		}
	case mustGrow(tx.View, v) && !slices.ContainsFunc(units, isRun): // a run would fail, so it may finish first
		for _, u := range units {
			transition.StopPod(tx, u, string(api.ActionGrow))
		}
	case wanted > 0 && v.RequestedMiB > max(wanted, v.SizeMiB): // a size that was never reached has been taken back
		tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.RequestedMiB = max(wanted, v.SizeMiB) })
	}
}

// mustGrow reports whether its owner wants a shared volume larger than its pods have it, and its node has the room.
// A volume grows only while no pod has it.
func mustGrow(view state.View, v *state.Volume) bool {
	_, _, wanted := view.SharedOwner(v.Namespace, v.Name)
	node := state.Nodes.Get(view, v.Node)
	return wanted > v.ReservedMiB() && node != nil && node.Connected() && view.VolumeRoomMiB(node) >= wanted-v.ReservedMiB()
}

// awaitShared says why a shared volume keeps a unit from having a pod, if it does.
func (p *pass) awaitShared(u *state.Unit, name string) (none state.PlacementFailure) {
	v := state.Volumes.Get(p.tx, state.Key(p.w.Namespace, name))
	owner, _, _ := p.tx.SharedOwner(p.w.Namespace, name)
	switch {
	case owner == nil && v != nil && v.WorkloadID != "": // a superseded revision keeps it for as long as it has to serve
	case owner == nil:
		return state.PlacementFailure{NeverFits: true, Reason: fmt.Sprintf("no workload has the shared volume %s any more", name)}
	case v == nil:
	case v.WorkloadID != owner.ID && !owner.Settings.AdoptVolumes:
		return blocked("the volume %s holds the data of an earlier workload or an import; take it with settings.adopt_volumes in %s",
			name, owner.Name)
	case mustGrow(p.tx.View, v):
		units := p.tx.UnitsMounting(v)
		i := slices.IndexFunc(units, isRun)
		if i < 0 && len(units) > 0 {
			return waiting("waiting for the pods that have the volume %s to stop, so that it can grow", name)
		}
		// Meanwhile a service whose pod has ended gets another, unless it asks for the new size. More runs would put the growth off.
		if i >= 0 && (isRun(u) || u.Content().Pod.SharedSizeMiB(p.w.Name, name) > v.ReservedMiB()) {
			return waiting("waiting for the run %s of %s to finish, so that the volume %s can grow",
				units[i].Key, units[i].Workload.Name, name)
		}
	}
	return none
}

// assignShared settles the owner of a shared volume, and the size at which a pod that is about to start gets it.
func assignShared(tx *state.Tx, v *state.Volume) {
	owner, _, wanted := tx.SharedOwner(v.Namespace, v.Name)
	ownerID, size := v.WorkloadID, v.ReservedMiB()
	if owner != nil {
		ownerID = owner.ID
	}
	if size == 0 || mustGrow(tx.View, v) && tx.UnitMounting(v) == nil {
		size = wanted
	}
	if v.WorkloadID != ownerID || v.RequestedMiB != size {
		tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.WorkloadID, v.RequestedMiB = ownerID, size })
	}
}

// stopDrainedSharers stops the pods that a shared volume ties to a node that is draining. No pod can take their place elsewhere,
// so at the pace of a rollout the drain would never end.
func (p *pass) stopDrainedSharers() {
	for _, u := range p.units {
		if p.w.TargetContent().Shares && u.Pod.Wanted() && u.Node.Draining && u.Content().Shares {
			transition.StopPod(p.tx, u, transition.StopNodeDrain)
		}
	}
}

// stoppedForShared reports whether a unit's pod was stopped only so that a shared volume could be unmounted.
func stoppedForShared(u *state.Unit) bool {
	action := api.VolumeAction(u.Pod.Stop)
	return u.Content().Shares && (action == api.ActionGrow || action == api.ActionRestore || action == api.ActionImport)
}
