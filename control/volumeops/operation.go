// Package volumeops starts, follows and ends the operations on volumes: snapshots, restores, exports, imports, deletions and adoptions.
package volumeops

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// KeptPrefix starts the name of each snapshot that holds what was replaced.
const KeptPrefix = "before-"

// Operation is one that has been started, with its volume's key.
type Operation struct {
	record.Operation
	VolumeKey string
}

// start gives work to a volume that has none.
func start(tx *state.Tx, v *state.Volume, o record.Operation) Operation {
	o.Operation = tx.RecordOperation(v.Key(), o.Operation)
	o.Order.ID, o.Order.Action, o.Order.SizeMiB, o.Order.Volume = tx.NewID(), o.Action, o.SizeMiB, v.VolumeRef
	if o.Node != v.Node || v.Missing && o.Action == api.ActionImport {
		o.Order.Volume.ID = tx.NewID()
	}
	return Advance(tx, tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.Operation = &o }))
}

// Advance has the node do a volume's operation, unless that waits for an archive, for a pod to stop or for a clone of the volume.
func Advance(tx *state.Tx, v *state.Volume) Operation {
	due := !v.Operation.Streaming && (!v.Operation.Replaces() || tx.UnitMounting(v) == nil && !tx.IsBeingCloned(v))
	v = tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.Operation.Order.Due = due })
	return Operation{*v.Operation, v.Key()}
}

// Finish records how a volume's operation ended, and what it did.
func Finish(tx *state.Tx, v *state.Volume, end link.OperationStatus) Operation {
	o := *v.Operation
	o.FinishedAt, o.Error, o.PausedMS = tx.Now.UTC(), end.Error, end.PausedMS
	succeeded := end.Error == ""
	moved := succeeded && o.Order.Volume.ID != v.ID
	made := api.Snapshot{ID: end.Snapshot, Name: o.Snapshot, CreatedAt: o.FinishedAt, CreatedBy: o.By, SizeBytes: end.SnapshotBytes}
	v = tx.UpdateVolume(v.Key(), func(v *record.Volume) {
		v.Operation = nil
		switch {
		case !succeeded:
		case o.Action == api.ActionSnapshot:
			v.Snapshots = append(v.Snapshots, made)
		case o.Action == api.ActionDeleteSnapshot:
			v.Snapshots = slices.DeleteFunc(slices.Clone(v.Snapshots), func(other api.Snapshot) bool {
				return other.ID == o.Order.Snapshot
			})
		case o.Action == api.ActionMove && len(v.Snapshots) == 0:
		case moved && v.SizeMiB > 0 && !v.Missing:
			o.KeptVolume = v.Name + "." + v.ID
		case end.Snapshot != "":
			made.Name = KeptPrefix + string(o.Action) + "-" + strconv.Itoa(o.Number)
			v.Snapshots, o.KeptSnapshot = append(v.Snapshots, made), made.Name
		}
		if succeeded && !moved && (o.Action == api.ActionImport || o.Action == api.ActionClone) {
			v.SizeMiB, v.Image = o.SizeMiB, cmp.Or(o.Image, v.Image)
		}
	})
	tx.RecordOperation(v.Key(), o.Operation)
	switch {
	case o.Action == api.ActionClone:
		finishClone(tx, v, o)
	case moved:
		move(tx, v, o)
	case succeeded && o.Action == api.ActionDelete, v.SizeMiB == 0 && tx.UnitMounting(v) == nil:
		tx.RemoveVolume(v.Key())
		if v.Discarded { // sandboxes come and go by the thousand, each under a name of its own
			tx.ForgetOperations(v.Key())
		}
	case v.Discarded && o.Action != api.ActionDelete:
		DeleteDiscarded(tx, v)
	case v.Discarded: // its history says why the node could not delete it
		tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.Discarded = false })
	}
	return Operation{o, v.Key()}
}

// Fail ends the operations of some volumes with an error.
func Fail(tx *state.Tx, volumes []*state.Volume, why string) {
	for _, v := range volumes {
		Finish(tx, v, link.OperationStatus{Error: why})
	}
}

// FailStreams ends the operations whose requests went with an earlier control process.
func FailStreams(tx *state.Tx) {
	streaming := slices.DeleteFunc(tx.BusyVolumes(), func(v *state.Volume) bool { return !v.Operation.Streaming })
	Fail(tx, streaming, "control restarted while it carried the data; try again")
}

// move gives a volume's name and owner to the one that an import or a move has made.
// The old one is set aside if it has data that the new one lacks.
func move(tx *state.Tx, old *state.Volume, o record.Operation) {
	tx.RemoveVolume(old.Key())
	made := &record.Volume{
		VolumeRef: o.Order.Volume, WorkloadID: old.WorkloadID, UnitID: old.UnitID, Keyed: old.Keyed,
		Node: o.Node, CreatedAt: o.FinishedAt, SizeMiB: o.SizeMiB, Image: cmp.Or(o.Image, old.Image), Discarded: old.Discarded,
	}
	if o.Action == api.ActionMove {
		made.CreatedAt, made.UsedMiB, made.InodesPercent = old.CreatedAt, old.UsedMiB, old.InodesPercent
	}
	DeleteDiscarded(tx, tx.AddVolume(made))
	if o.KeptVolume != "" || o.Action == api.ActionMove {
		kept := old.Clone()
		kept.Name, kept.WorkloadID, kept.UnitID, kept.RequestedMiB = old.Name+"."+old.ID, "", "", 0
		kept.Discarded = old.Discarded || o.KeptVolume == ""
		DeleteDiscarded(tx, tx.AddVolume(kept))
	}
}

// note records a change that has already happened to a volume.
func note(tx *state.Tx, v *state.Volume, done api.Operation) {
	done.Node, done.FinishedAt = v.Node, tx.Now.UTC()
	tx.RecordOperation(v.Key(), done)
}

// ForNode lists a node's operations. It is never nil.
func ForNode(v state.View, node string) []link.Operation {
	operations := []link.Operation{}
	for _, volume := range v.BusyVolumesOn(node) {
		operations = append(operations, volume.Operation.Order)
	}
	return operations
}
