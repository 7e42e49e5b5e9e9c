package sim

import (
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// checkSuspension holds a workload that was suspended before a step against what it is after.
func (c *checker) checkSuspension(view state.View, w *state.Workload) {
	before := state.Workloads.Get(c.last, w.Key)
	if before == nil || before.ID != w.ID || !before.Suspended || c.missedCommit {
		return
	}
	for _, u := range view.UnitsOf(w) {
		earlier := findUnit(c.last, &state.Unit{UnitRow: u.UnitRow, Workload: before})
		samePod := earlier != nil && earlier.Pod != nil && u.Pod != nil && earlier.Pod.ID == u.Pod.ID
		switch {
		case earlier == nil && u.Run != nil:
			c.require(u.Run.Trigger != reconcile.TriggerSchedule, staysSuspended, "%s was scheduled", u.Path())
		case earlier != nil && earlier.Run == nil && earlier.Keyed && earlier.Stopped == "" && reconcile.Finished(earlier):
			c.require(samePod || !u.Pod.Live() || c.touched(w, before), staysSuspended, "%s had finished, and runs again", u.Path())
		}
		if !w.Suspended || c.resumed[w.ID] {
			continue
		}
		c.require(samePod || !u.Pod.Live(), staysSuspended, "%s has a new pod", u.Path())
		c.require(w.Kind == spec.CronJob || !u.Pod.Wanted() || view.Paused(), staysSuspended, "the pod of %s is not stopping", u.Path())
		c.require(earlier == nil || u.Generation == earlier.Generation, staysSuspended, "%s was allocated", u.Path())
	}
}

// touched reports whether a step has done more to a workload than resume it.
func (c *checker) touched(w, before *state.Workload) bool {
	return c.disturbed[w.ID] || w.Revision != before.Revision || w.SettingsVersion != before.SettingsVersion
}
