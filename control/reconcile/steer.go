package reconcile

import (
	"bytes"
	"maps"
	"slices"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// maxUnits bounds the units that callers can give one workload.
const maxUnits = 100_000

// Create adds a keyed unit. Like all in this file, it changes nothing if it fails.
func Create(s *state.State, w *state.Workload, in api.NewUnit, at state.Moment) (*state.Unit, error) {
	if err := checkService(w); err != nil {
		return nil, err
	}
	if faults := api.CheckKey(in.Key); len(faults) > 0 {
		return nil, api.InvalidDocument(faults)
	}
	switch {
	case w.HasUnit(in.Key):
		return nil, api.Errorf(api.Conflict, "%s has a unit %s already; start it, or choose another key", w.Name, in.Key)
	case len(w.Units) >= maxUnits:
		return nil, api.Errorf(api.Conflict, "%s has %d units, which is the limit; delete some", w.Name, len(w.Units))
	case len(in.Labels) > api.MaxLabels:
		return nil, errTooManyLabels
	}
	left := s.KeyVolumes(w.Namespace, w.Name, in.Key)
	if !in.AdoptVolumes && !w.Settings.AdoptVolumes && slices.ContainsFunc(left, func(v *state.Volume) bool { return v.UnitID != "" }) {
		return nil, api.Errorf(api.Conflict,
			"an earlier unit %s has left the volume %s; take it over with adopt_volumes, "+
				"as with `zero unit start %s %[1]s --adopt-volumes`, or delete it",
			in.Key, left[0].Name, w.Name)
	}
	u := &state.Unit{Key: in.Key, Keyed: true, Labels: in.Labels, UserData: in.UserData}
	if in.Stopped {
		u.Stopped = unit.ReasonStop
		s.TouchSoon(w) // so that its name resolves
	} else {
		s.Touch(w)
	}
	s.AddUnit(w, u, at)
	return u, nil
}

var errTooManyLabels = api.Errorf(api.Invalid, "a unit has %d labels at most; remove some by setting them to null", api.MaxLabels)

func checkService(w *state.Workload) error {
	if w.Kind != spec.Service {
		return api.Errorf(api.Invalid, "%s is a %s, and only a service's units are created, started, stopped and deleted one by one",
			w.Name, w.Kind)
	}
	return nil
}

// Update changes a unit's labels and user data, which its pod's files then show.
func Update(s *state.State, u *state.Unit, in api.UnitChange, at state.Moment) error {
	labels, userData := u.Cargo()
	next := in.Labels.Apply(*labels)
	if len(next) > max(api.MaxLabels, len(*labels)) {
		return errTooManyLabels
	}
	var changed []string
	if !maps.Equal(next, *labels) {
		*labels, changed = next, append(changed, "labels")
	}
	if in.UserData != nil && !bytes.Equal(in.UserData, *userData) {
		*userData, changed = in.UserData, append(changed, "user_data")
	}
	if changed != nil {
		s.SaveUnit(u)
		s.Emit(u, unit.EventUpdated, unit.EventData{Changed: changed, Labels: *labels}, at.Now)
	}
	return nil
}

// Start has a unit run, and creates it if need be.
func Start(s *state.State, w *state.Workload, key string, in api.UnitStart, at state.Moment) (*state.Unit, error) {
	u, absent := w.Unit(key)
	if absent != nil {
		return Create(s, w, api.NewUnit{Key: key, Labels: in.Labels.Apply(nil), UserData: in.UserData, AdoptVolumes: in.AdoptVolumes}, at)
	}
	if err := checkService(w); err != nil {
		return nil, err
	}
	if u.Retiring {
		return nil, api.Errorf(api.Conflict, "the unit %s is being removed; wait until its pod has stopped", key)
	}
	if err := Update(s, u, api.UnitChange{Labels: in.Labels, UserData: in.UserData}, at); err != nil {
		return nil, err
	}
	if u.Pod.Wanted() {
		u.Pod.Wakes++
	} else {
		if !u.Pod.Live() {
			s.Withdraw(u)
		}
		s.Touch(w)
	}
	u.Stopped = ""
	s.SaveUnit(u)
	s.Changed(w)
	return u, nil
}

// Stop drains a unit, and keeps it stopped. Of other kinds than a service, it can only cut a drain short.
func Stop(s *state.State, u *state.Unit, drainSeconds *int) error {
	notService := checkService(u.Workload)
	if draining := u.Pod.Live() && !u.Pod.Wanted(); notService != nil && !draining {
		return notService
	}
	if notService == nil && !u.Retiring && u.Stopped == "" {
		u.Stopped, u.Unplaced = unit.ReasonStop, nil
	}
	drain(s, u, unit.ReasonStop, drainSeconds)
	return nil
}

// Delete drains a unit, and then removes it. A replica or a pool's unit is replaced.
func Delete(s *state.State, u *state.Unit, drainSeconds *int) error {
	w := u.Workload
	if err := checkService(w); err != nil {
		return err
	}
	if w.Stateful && !u.Keyed && !u.Retiring && !w.Deleting {
		return api.Errorf(api.Conflict, "the unit %s is one of the replicas of %s, which is stateful; stop it, or scale %[2]s down",
			u.Key, w.Name)
	}
	u.Retiring = true
	drain(s, u, stopDelete, drainSeconds)
	return nil
}

// Release ends an allocation and replaces the pod, since only its process could vouch that it is clean.
func Release(s *state.State, u *state.Unit, in api.UnitRelease, at state.Moment) error {
	switch a := u.Allocation; {
	case a == nil:
		return api.Errorf(api.Conflict, "the unit %s is not allocated", u.Key)
	case in.Generation != 0 && in.Generation != a.Generation:
		return api.Errorf(api.Conflict, "the allocation of generation %d has ended, and the unit %s now has one of generation %d",
			in.Generation, u.Key, a.Generation)
	}
	drain(s, u, unit.ReasonRelease, in.DrainTimeoutSeconds)
	allocate.End(s, u, allocate.ReasonAPI, at.Now)
	return nil
}

// DeleteWorkload drains every unit, and then removes the workload.
func DeleteWorkload(s *state.State, w *state.Workload, drainSeconds *int) {
	w.Deleting = true
	s.SaveWorkload(w)
	for _, u := range w.Units {
		if drainSeconds != nil && u.Pod.Live() {
			drain(s, u, stopDelete, drainSeconds)
		}
	}
}

func drain(s *state.State, u *state.Unit, reason string, seconds *int) {
	if pod := u.Pod; pod.Live() && seconds != nil && *seconds < u.DrainSeconds() {
		pod.DrainSeconds = seconds
	}
	s.StopPod(u, reason)
	s.SaveUnit(u)
	s.Touch(u.Workload)
}
