// Package after is the controller of settings.after: it releases a waiting revision once the workloads that it names are ready,
// and until then says what it waits for.
package after

import (
	"cmp"
	"fmt"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Controller's keys are those of workloads. It runs after theirs, so that it goes by what that has made of a change.
var Controller = engine.Controller{Kind: "after", Triggers: triggers, Reconcile: review}

func triggers(v state.View, changes db.Changes, wake func(string, time.Duration)) {
	wakeWaiters := func(key string, within time.Duration) {
		for _, waiter := range v.WaitersFor(key) {
			wake(waiter, within)
		}
	}
	for _, change := range state.Workloads.Writes(changes) {
		if change.Either().Waiting {
			wake(change.Key, 0)
		}
		wakeWaiters(change.Key, 0)
	}
	if !v.AnyWaiting() {
		return
	}
	for _, change := range state.Units.Writes(changes) {
		if w := state.Workloads.Get(v, change.Either().WorkloadKey); w != nil {
			// Each look at a workload visits all its units, so those of a large one share a look.
			wakeWaiters(w.Key, time.Duration(v.CountUnits(w)/100)*2*time.Millisecond)
		}
	}
	for _, change := range state.Nodes.Writes(changes) {
		if state.NodeChanged(change.Old, change.New) {
			for _, u := range v.UnitsOn(change.Key) {
				wakeWaiters(u.WorkloadKey, 0)
			}
		}
	}
}

func review(tx *state.Tx, key string) (never time.Time) {
	w := state.Workloads.Get(tx, key)
	if w == nil || !w.Waiting || w.Deleting {
		return never
	}
	var wait state.Wait
	for _, name := range w.Settings.After {
		met, blocker := check(tx.View, w.Namespace, name)
		if !met {
			wait.For, wait.Blocker = append(wait.For, name), cmp.Or(wait.Blocker, blocker)
		}
	}
	tx.SetWait(key, wait)
	if len(wait.For) == 0 {
		reconcile.Release(tx, w)
	}
	return never
}

// check reports whether a workload's current revision is ready or has succeeded. If it will not as things are, it says why.
func check(v state.View, namespace, name string) (met bool, none state.Blocker) {
	blocked := func(output, format string, args ...any) (bool, state.Blocker) {
		return false, state.Blocker{Name: name, Reason: name + " " + fmt.Sprintf(format, args...), LastOutput: output}
	}
	w := state.Workloads.Get(v, state.Key(namespace, name))
	switch {
	case w == nil || w.Deleting:
		return blocked("", "has been deleted; apply it again, or take it out of settings.after")
	case w.Kind == spec.CronJob:
		return blocked("", "is a cron job now; take it out of settings.after")
	case w.Kind == spec.Job && !reconcile.IsUnprovenJob(w):
		return true, none
	case w.Suspended:
		return blocked("", "is suspended; run `zero resume %s`", name)
	case w.Waiting:
		return false, w.Wait.Blocker
	case reconcile.NeedsRun(v, w):
		last := reconcile.LastRun(v, w)
		if last == nil {
			return blocked("", "has not run at its revision %d; run `zero run %s`", w.Revision, name)
		}
		run := status.Unit(v, last)
		return blocked(run.LastOutput, "has failed: %s: %s", run.Key, run.Reason)
	}
	shown := status.Workload(v, w)
	if shown.State == api.WorkloadStalled {
		return blocked(shown.LastOutput, "is stalled: %s", shown.Reason)
	}
	return w.Kind != spec.Job && (shown.State == api.WorkloadReady || shown.State == api.WorkloadSucceeded), none
}
