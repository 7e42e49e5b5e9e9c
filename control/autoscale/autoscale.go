// Package autoscale is the controller of settings.autoscale and settings.wake_on_connect: it sets a service's number of units
// from the demand that nodes report, and starts the stopped units that callers wait for.
package autoscale

import (
	"reflect"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// soon lets the reports of many nodes share one decision.
const soon = 100 * time.Millisecond

// Controller's keys are those of workloads. It runs before theirs, so that a wake and its pod share a commit.
var Controller = engine.Controller{Kind: "autoscale", Triggers: triggers, Reconcile: review}

func isManaged(w *state.Workload) bool {
	return w != nil && (w.Settings.Autoscale != nil || w.Settings.WakeOnConnect) && !w.Deleting && !w.Suspended
}

func mayFall(w *state.Workload) bool {
	return w.Settings.Autoscale != nil && w.Replicas() > w.Settings.Autoscale.Min
}

func triggers(v state.View, changes db.Changes, wake func(string, time.Duration)) {
	for _, change := range state.Workloads.Writes(changes) {
		if isManaged(change.Old) || isManaged(change.New) {
			wake(change.Key, 0)
		}
	}
	if state.Scalings.Len(v) == 0 {
		return
	}
	for _, change := range state.Units.Writes(changes) {
		if w := state.Workloads.Get(v, change.Either().WorkloadKey); isManaged(w) {
			// Each look at a workload visits all its units, so those of a large one share a look.
			wake(w.Key, time.Duration(v.CountUnits(w)/100)*2*time.Millisecond)
		}
	}
	heardChanged := false
	for _, change := range state.Nodes.Writes(changes) {
		heardChanged = heardChanged || state.NodeChanged(change.Old, change.New)
	}
	for _, change := range state.NodeDemands.Writes(changes) {
		var before, after state.NodeDemand
		if change.Old != nil {
			before = *change.Old
		}
		if change.New != nil {
			after = *change.New
		}
		if before.Session != after.Session || before.Partial != after.Partial {
			heardChanged, before.Workloads = true, nil
		}
		wakeChanged(v, before.Workloads, after.Workloads, wake)
	}
	if !heardChanged {
		return
	}
	for key := range state.Scalings.All(v) {
		if w := state.Workloads.Get(v, key); w != nil && mayFall(w) {
			wake(key, soon)
		}
	}
}

func wakeChanged(v state.View, before, after map[string]link.Demand, wake func(string, time.Duration)) {
	for _, demands := range []map[string]link.Demand{before, after} {
		for id := range demands {
			switch w := v.WorkloadWithID(id); {
			case !isManaged(w) || reflect.DeepEqual(before[id], after[id]):
			case after[id].Waits() || after[id].Active && !before[id].Active:
				wake(w.Key, 0)
			default:
				wake(w.Key, soon)
			}
		}
	}
}

func review(tx *state.Tx, key string) (wake time.Time) {
	w := state.Workloads.Get(tx, key)
	if !isManaged(w) {
		state.Scalings.Delete(tx, key)
		return wake
	}
	demand, unheard := sumDemand(tx.View, w)
	if w.Settings.WakeOnConnect {
		startUnits(tx, w, demand.HeldUnits)
	}
	units, before := surveyUnits(tx.View, w), tx.ScalingOf(w)
	next := state.Scaling{WorkloadID: w.ID, Failing: units.failing, FailingUnits: units.failingKeys}
	if settings := w.Settings.Autoscale; settings != nil {
		d := decide(situation{
			now: tx.Now, settings: settings, units: w.Replicas(), timers: before.Timers, demand: demand, unheard: unheard,
			protected: units.protected, unproven: units.unproven || w.Proven != w.Target(),
		})
		next.Timers, next.Reason, wake = d.timers, d.reason, d.review
		if d.units != w.Autoscaled {
			tx.UpdateWorkload(key, func(w *record.Workload) { w.Autoscaled = d.units })
		}
	}
	if !reflect.DeepEqual(next, before) {
		state.Scalings.Put(tx, key, &next)
	}
	return wake
}

// startUnits starts those that are stopped. One that is still stopping gets its next pod when that has ended.
func startUnits(tx *state.Tx, w *state.Workload, keys []string) {
	for _, key := range keys {
		if u := tx.FindUnit(w, key); u != nil && u.Stopped != "" && !u.Retiring && !u.Expiry.Passed(tx.Now) {
			tx.UpdateUnit(u, (*record.Unit).Start)
		}
	}
}
