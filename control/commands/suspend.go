package commands

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// SuspendWorkload keeps a workload from getting pods, and has the reconciler drain those that it has, for drainSeconds at most
// unless that is nil. Of a cron job it stops the schedule alone.
func SuspendWorkload(tx *state.Tx, w *state.Workload, drainSeconds *int) error {
	if drainSeconds != nil && w.Kind == spec.CronJob {
		return api.InvalidField("drain_timeout_seconds", "kind",
			"suspending a cron job lets a run under way finish; leave this out, and stop the run with `zero cancel`")
	}
	if !w.Suspended {
		w = tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Suspended = true })
	}
	if drainSeconds != nil {
		for _, u := range tx.UnitsOf(w) {
			transition.Drain(tx, u, transition.StopSuspend, drainSeconds)
		}
	}
	return nil
}

// ResumeWorkload ends a suspension. A schedule goes on from now, and a job's unfinished runs get their whole timeout again.
func ResumeWorkload(tx *state.Tx, w *state.Workload) {
	if !w.Suspended {
		return
	}
	w = tx.UpdateWorkload(w.Key, func(w *record.Workload) {
		w.Suspended = false
		if w.Kind == spec.CronJob && tx.Now.After(w.ScheduledUntil) {
			w.ScheduledUntil = tx.Now.UTC()
		}
	})
	if w.Kind != spec.Job {
		return
	}
	for _, u := range tx.UnitsOf(w) {
		if !u.Run.Finished() {
			tx.UpdateUnit(u, func(u *record.Unit) { u.Run.ReleasedAt = tx.Now })
		}
	}
}
