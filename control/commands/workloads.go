package commands

import (
	"cmp"
	"slices"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// DeleteWorkload drains every unit, for drainSeconds at most unless that is nil, and then removes the workload.
func DeleteWorkload(tx *state.Tx, w *state.Workload, drainSeconds *int) {
	w = tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Deleting = true })
	if drainSeconds != nil {
		for _, u := range tx.UnitsOf(w) {
			transition.Drain(tx, u, transition.StopDelete, drainSeconds)
		}
	}
}

// RestartWorkload replaces every pod, as a rollout does.
func RestartWorkload(tx *state.Tx, w *state.Workload) error {
	if w.Kind.RunsToCompletion() {
		return api.Errorf(api.Invalid, "%s is a %s, whose runs are not restarted; start another with `zero run %[1]s`", w.Name, w.Kind)
	}
	if err := w.CheckNotSuspended(); err != nil {
		return err
	}
	tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Restarts++ })
	return nil
}

// StartRun runs a job or cron job now. An override can have it run any command with the job's secrets, as an apply can.
func StartRun(tx *state.Tx, w *state.Workload, override spec.Override) (*state.Unit, error) {
	if !w.Kind.RunsToCompletion() {
		return nil, api.Errorf(api.Invalid,
			"%s is a %s, and only jobs and cron jobs have runs; replace its pods with `zero restart %[1]s`", w.Name, w.Kind)
	}
	if err := w.CheckNotSuspended(); err != nil {
		return nil, err
	}
	if override.Empty() && override.Container == "" {
		return reconcile.StartRun(tx, w, reconcile.TriggerManual, nil)
	}
	stored := w.Spec()
	stored.Pod = *w.TargetContent().Pod
	firstMain := slices.IndexFunc(stored.Pod.Containers, func(c spec.Container) bool { return c.Role == spec.Main })
	override.Container = cmp.Or(override.Container, stored.Pod.Containers[firstMain].Name)
	if faults := stored.CheckOverride(&override); len(faults) > 0 {
		return nil, api.InvalidDocument(faults)
	}
	return reconcile.StartRun(tx, w, reconcile.TriggerManual, &override)
}

// ResumeWebhooks has a workload's suspended webhooks go on with the oldest event that is kept.
func ResumeWebhooks(tx *state.Tx, w *state.Workload) {
	if len(tx.Log(w.Namespace, w.Name).Hooks) == 0 {
		return
	}
	tx.UpdateLog(w.Namespace, w.Name, func(g *record.Log) {
		for i, hook := range g.Hooks {
			g.Hooks[i].Delivered = max(hook.Delivered, g.Dropped)
		}
	})
}
