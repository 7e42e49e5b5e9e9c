package plan

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Secret plans, as one set, the move of every workload that pins an older version of a secret to the current one.
func Secret(v state.View, namespace, name string, caller api.Identity) (api.SetPlan, error) {
	secret, err := v.Secret(namespace, name)
	if err != nil {
		return api.SetPlan{}, err
	}
	var drafts []*Draft
	var names []string
	var errs []error
	for _, w := range v.WorkloadsPinning(namespace, name) {
		moved, current := clone(new(w.Spec())), secret.Current().Version
		outdated := false
		eachSecret(&moved.Pod, func(use secretUse) int {
			if use.secret != name || use.version == current {
				return use.version
			}
			outdated = true
			return current
		})
		// One whose rollout has yet to replace its old pods is planned with no change, so that a wait covers it.
		unfinished := !outdated && !w.Kind.RunsToCompletion() && slices.ContainsFunc(v.PinsInUse(w), func(pin spec.Pin) bool {
			return pin.Secret == name && pin.Version != 0 && pin.Version < current
		})
		if !outdated && !unfinished || w.Deleting {
			continue
		}
		// A job's run that still waits is superseded by the new revision, which must then have one.
		skipRun := !w.Waiting || !reconcile.IsUnprovenJob(w)
		draft, _, err := Make(v, &Request{
			Namespace: namespace, Name: w.Name, Caller: caller, Spec: *moved, secretsOnly: true, skipRun: skipRun,
		})
		if unfinished && err == nil {
			draft.plan.Warnings = append(draft.plan.Warnings,
				fmt.Sprintf("pods of %s still have an older version of %s, until the rollout of its revision %d has replaced them",
					w.Name, name, w.Revision))
		}
		drafts, names, errs = append(drafts, draft), append(names, w.Name), append(errs, err)
	}
	if err := JoinErrors(errs, func(i int) string { return names[i] }); err != nil {
		return api.SetPlan{}, err
	}
	return new(SetRequest).Plan(v, drafts), nil
}

// checkSkipRun keeps a job from passing for one that has run, after any other change than of its secrets' versions.
func (c *Change) checkSkipRun(w *state.Workload) error {
	if c.SkipRun && (w == nil || w.Kind != spec.Job || !SameButForSecrets(w.Current().Pod, &c.Spec.Pod)) {
		return api.InvalidField("skip_run", "exclusive", "only applies to a job that changes nothing but its secrets' versions")
	}
	return nil
}
