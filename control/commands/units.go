package commands

import (
	"bytes"
	"maps"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// maxUnits bounds the units that callers can give one workload.
const maxUnits = 100_000

var errTooManyLabels = api.Errorf(api.Invalid, "a unit has %d labels at most; remove some by setting them to null", api.MaxLabels)

func checkService(w *state.Workload) error {
	if w.Kind != spec.Service {
		return api.Errorf(api.Invalid, "%s is a %s, and only a service's units are created, started, stopped and deleted one by one",
			w.Name, w.Kind)
	}
	return nil
}

// checkStart refuses a unit that its workload cannot have, or that asks for volumes where there are none.
func checkStart(w *state.Workload, adoptVolumes bool) error {
	if adoptVolumes && !w.Stateful {
		return api.InvalidField("adopt_volumes", "exclusive", w.Name+" is not stateful, so its units have no volumes; leave this out")
	}
	return checkService(w)
}

// CreateUnit adds a keyed unit, on behalf of a token.
func CreateUnit(tx *state.Tx, w *state.Workload, in api.NewUnit, by string) (*state.Unit, error) {
	if err := checkStart(w, in.AdoptVolumes); err != nil {
		return nil, err
	}
	if err := w.CheckNotSuspended(); err != nil && !in.Stopped {
		return nil, err
	}
	from, err := checkFork(tx.View, w, in)
	if err != nil {
		return nil, err
	}
	if faults := api.CheckKey(in.Key); len(faults) > 0 {
		return nil, api.InvalidDocument(faults)
	}
	switch {
	case tx.FindUnit(w, in.Key) != nil:
		return nil, api.Errorf(api.Conflict, "%s has a unit %s already; start it, or choose another key", w.Name, in.Key)
	case tx.CountUnits(w) >= maxUnits:
		return nil, api.Errorf(api.Conflict, "%s has %d units, which is the limit; delete some", w.Name, maxUnits)
	case len(in.Labels) > api.MaxLabels:
		return nil, errTooManyLabels
	}
	expiry, err := nextExpiry(tx, record.Expiry{}, in.TTLSeconds, in.OnExpiry)
	if err != nil {
		return nil, err
	}
	values, err := nextValues(w, spec.UnitValues{}, in.Env, in.Limits)
	if err != nil {
		return nil, err
	}
	fields := record.Unit{Key: in.Key, Keyed: true, Labels: in.Labels, UserData: in.UserData, Expiry: expiry, Values: values}
	fields.From, fields.DeleteVolumes = in.From, in.DeleteVolumes
	if in.Stopped {
		fields.Stopped = unit.ReasonStop
	}
	u := transition.AddUnit(tx, w, fields)
	if from != nil {
		return u, volumeops.Fork(tx, from, u, by)
	}
	if in.AdoptVolumes || w.Settings.AdoptVolumes {
		volumeops.AdoptForUnit(tx, u, by)
	}
	for _, v := range tx.KeyVolumes(w.Namespace, w.Name, in.Key) {
		if volumeops.NeedsAdoption(v, w, u.ID) {
			return nil, api.Errorf(api.Conflict,
				"an earlier unit %s, or an import, has left the volume %s; take it over with adopt_volumes, "+
					"as with `zero unit start %s %[1]s --adopt-volumes`, or delete it", in.Key, v.Name, w.Name)
		}
	}
	return u, nil
}

// UpdateUnit changes a unit's labels and user data, or its allocation's while it has one. Its pod's files then show them.
// It also changes its time to live.
func UpdateUnit(tx *state.Tx, u *state.Unit, in api.UnitChange) error {
	labels, userData := in.Labels.Apply(u.EffectiveLabels()), u.EffectiveUserData()
	if len(labels) > max(api.MaxLabels, len(u.EffectiveLabels())) {
		return errTooManyLabels
	}
	var changed []string
	if !maps.Equal(labels, u.EffectiveLabels()) {
		changed = append(changed, "labels")
	}
	if in.UserData != nil && !bytes.Equal(in.UserData, userData) {
		userData, changed = in.UserData, append(changed, "user_data")
	}
	expiryChanged, err := changeExpiry(tx, u, in.TTLSeconds, in.OnExpiry)
	if err != nil {
		return err
	}
	if expiryChanged {
		changed = append(changed, "expiry")
	}
	if changed == nil {
		return nil
	}
	tx.UpdateUnit(u, func(u *record.Unit) {
		if u.Allocation != nil {
			u.Allocation.Labels, u.Allocation.UserData = labels, userData
		} else {
			u.Labels, u.UserData = labels, userData
		}
	})
	tx.Emit(u, unit.EventUpdated, unit.EventData{Changed: changed, Labels: labels}, tx.Now)
	return nil
}

// StartUnit has a unit run, on behalf of a token, and creates it if need be.
func StartUnit(tx *state.Tx, w *state.Workload, key string, in api.UnitStart, by string) (*state.Unit, error) {
	u := tx.FindUnit(w, key)
	if u == nil {
		return CreateUnit(tx, w, api.NewUnit{
			Key: key, Labels: in.Labels.Apply(nil), UserData: in.UserData, AdoptVolumes: in.AdoptVolumes,
			TTLSeconds: in.TTLSeconds, OnExpiry: in.OnExpiry, Env: in.Env, Limits: in.Limits,
			From: in.From, DeleteVolumes: in.DeleteVolumes,
		}, by)
	}
	if err := checkMadeAlike(u, in); err != nil {
		return nil, err
	}
	if err := checkStart(w, in.AdoptVolumes); err != nil {
		return nil, err
	}
	if err := w.CheckNotSuspended(); err != nil {
		return nil, err
	}
	if u.Retiring {
		return nil, api.Errorf(api.Conflict, "the unit %s is being removed; wait until its pod has stopped", key)
	}
	change := api.UnitChange{Labels: in.Labels, UserData: in.UserData, TTLSeconds: in.TTLSeconds, OnExpiry: in.OnExpiry}
	if err := UpdateUnit(tx, u, change); err != nil {
		return nil, err
	}
	if u.Expiry.Passed(tx.Now) {
		return nil, api.Errorf(api.Conflict,
			"the unit %s has expired; start it with a new ttl_seconds, as with `--ttl 1h` or `--ttl never`", key)
	}
	if err := changeValues(tx, u, in.Env, in.Limits); err != nil {
		return nil, err
	}
	tx.UpdateUnit(u, (*record.Unit).Start)
	if in.AdoptVolumes || w.Settings.AdoptVolumes {
		volumeops.AdoptForUnit(tx, u, by)
	}
	return u, nil
}

// StopUnit drains a unit, and keeps it stopped. Of other kinds than a service, it can only cut a drain short.
func StopUnit(tx *state.Tx, u *state.Unit, drainSeconds *int) error {
	notService := checkService(u.Workload)
	if draining := u.Pod.Live() && !u.Pod.Wanted(); notService != nil && !draining {
		return notService
	}
	if notService == nil && !u.Retiring && u.Stopped == "" {
		tx.UpdateUnit(u, func(u *record.Unit) { u.Stopped, u.Interrupted = unit.ReasonStop, false })
		tx.UpdateProgress(u, func(p *state.Progress) { p.Unplaced = state.PlacementFailure{} })
	}
	transition.Drain(tx, u, unit.ReasonStop, drainSeconds)
	return nil
}

// DeleteUnit drains a unit, and then removes it. A replica or a pool's unit is replaced.
func DeleteUnit(tx *state.Tx, u *state.Unit, drainSeconds *int) error {
	w := u.Workload
	if err := checkService(w); err != nil {
		return err
	}
	if w.Stateful && !u.Keyed && !u.Retiring && !w.Deleting {
		return api.Errorf(api.Conflict, "the unit %s is one of the replicas of %s, which is stateful; stop it, or scale %[2]s down",
			u.Key, w.Name)
	}
	tx.UpdateUnit(u, func(u *record.Unit) { u.Retiring = true })
	transition.Drain(tx, u, transition.StopDelete, drainSeconds)
	return nil
}

// ReleaseUnit ends an allocation, and replaces the pod.
func ReleaseUnit(tx *state.Tx, u *state.Unit, in api.UnitRelease) error {
	switch a := u.Allocation; {
	case a == nil:
		return api.Errorf(api.Conflict, "the unit %s is not allocated", u.Key)
	case in.Generation != 0 && in.Generation != a.Generation:
		return api.Errorf(api.Conflict, "the allocation of generation %d has ended, and the unit %s now has one of generation %d",
			in.Generation, u.Key, a.Generation)
	}
	allocate.Revoke(tx, u, allocate.ReasonAPI, in.DrainTimeoutSeconds)
	return nil
}
