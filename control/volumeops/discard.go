package volumeops

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// Discard deletes the volumes of a unit that is being removed. Each waits for its node, and for any operation that it has.
func Discard(tx *state.Tx, u *state.Unit) {
	for _, v := range tx.KeyVolumes(u.Workload.Namespace, u.Workload.Name, u.Key) {
		if v.UnitID == u.ID {
			DeleteDiscarded(tx, tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.Discarded = true }))
		}
	}
}

// DeleteDiscarded starts to delete a volume, if that is discarded and has no other operation.
func DeleteDiscarded(tx *state.Tx, v *state.Volume) {
	if v.Discarded && v.Operation == nil {
		startDelete(tx, v, "")
	}
}

// startDelete does not need the volume's node to be connected. If that was forgotten, the volume goes at once.
func startDelete(tx *state.Tx, v *state.Volume, by string) {
	if state.Nodes.Get(tx, v.Node) == nil {
		note(tx, v, api.Operation{Action: api.ActionDelete, By: by})
		tx.RemoveVolume(v.Key())
		return
	}
	start(tx, v, record.Operation{Operation: api.Operation{Action: api.ActionDelete, By: by, Node: v.Node}})
}

// DeleteRoots deletes the volumes that keep a unit's roots, on behalf of a token, once its pod has stopped. It reports whether it had any.
func DeleteRoots(tx *state.Tx, u *state.Unit, by string) (found bool, _ error) {
	for _, v := range tx.KeyVolumes(u.Workload.Namespace, u.Workload.Name, u.Key) {
		_, _, name := v.Parts()
		if u.Content().Pod.RootContainer(name) == nil || NeedsAdoption(v, u.Workload, u.ID) {
			continue
		}
		if err := checkIdle(v); err != nil {
			return false, err
		}
		startDelete(tx, v, by)
		found = true
	}
	return found, nil
}
