package commands

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
)

// checkFork finds the unit that a new one is to be a fork of. That is nil if it names none.
func checkFork(view state.View, w *state.Workload, in api.NewUnit) (from *state.Unit, err error) {
	switch {
	case in.From == "":
		return from, nil
	case !w.Stateful:
		return nil, api.InvalidField("from", "exclusive", w.Name+" is not stateful, so its units have no volumes to copy; leave this out")
	case in.AdoptVolumes:
		return nil, api.InvalidField("from", "exclusive", "a fork gets new volumes; leave out this or adopt_volumes")
	}
	return view.Unit(w, in.From)
}

// checkMadeAlike lets a start be repeated, and refuses one that asks an existing unit for what only a new one can be given.
func checkMadeAlike(u *state.Unit, in api.UnitStart) error {
	switch {
	case in.From != "" && in.From != u.From:
		return api.Errorf(api.Conflict, "there is a unit %s already, and only a new one can be a fork; choose another key", u.Key)
	case in.DeleteVolumes && !u.DeleteVolumes:
		return api.Errorf(api.Conflict, "the unit %s was made to keep its volumes; pass delete_volumes when you delete it", u.Key)
	}
	return nil
}

// DeleteVolumesWith has a keyed unit's volumes deleted when it is removed.
func DeleteVolumesWith(tx *state.Tx, u *state.Unit) error {
	if !u.Keyed {
		return api.InvalidField("delete_volumes", "exclusive", "is only for a keyed unit; use `zero volume delete`")
	}
	tx.UpdateUnit(u, func(u *record.Unit) { u.DeleteVolumes = true })
	return nil
}

// ResetUnit deletes a unit's kept roots, on behalf of a token. A unit that runs gets a new pod, and one that is stopped stays so.
func ResetUnit(tx *state.Tx, u *state.Unit, in api.UnitReset, by string) error {
	if err := checkService(u.Workload); err != nil {
		return err
	}
	found, err := volumeops.DeleteRoots(tx, u, by)
	if err != nil {
		return err
	}
	if !found {
		return api.Errorf(api.Conflict, `the unit %s has no kept root; a container with "root" gets one when it first starts`, u.Key)
	}
	transition.Drain(tx, u, transition.StopRestart, in.DrainTimeoutSeconds)
	return nil
}
