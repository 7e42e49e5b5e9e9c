package volumeops

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// NeedsAdoption reports whether a volume holds data that came from elsewhere than a workload's unit of some id.
func NeedsAdoption(v *state.Volume, w *state.Workload, unitID string) bool {
	return !v.Discarded && (v.WorkloadID != w.ID || v.UnitID != "" && v.UnitID != unitID)
}

// Adopt gives a workload all the volumes of its name, on behalf of a token.
func Adopt(tx *state.Tx, w *state.Workload, by string) {
	for _, v := range tx.VolumesOf(w.Namespace, w.Name) {
		if v.WorkloadID != w.ID && !v.Discarded {
			adopt(tx, v, by, func(v *record.Volume) { v.WorkloadID, v.UnitID = w.ID, "" })
		}
	}
}

// AdoptForUnit gives a unit the volumes that an earlier one or an import has left under its key, on behalf of a token.
func AdoptForUnit(tx *state.Tx, u *state.Unit, by string) {
	for _, v := range tx.KeyVolumes(u.Workload.Namespace, u.Workload.Name, u.Key) {
		if NeedsAdoption(v, u.Workload, u.ID) {
			adopt(tx, v, by, func(v *record.Volume) { v.WorkloadID, v.UnitID, v.Keyed = u.WorkloadID, u.ID, u.Keyed })
		}
	}
}

func adopt(tx *state.Tx, v *state.Volume, by string, own func(*record.Volume)) {
	note(tx, tx.UpdateVolume(v.Key(), own), api.Operation{Action: api.ActionAdopt, By: by})
}
