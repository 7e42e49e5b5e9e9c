package cli

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// savedSet is savedPlan for a set of specs.
type savedSet struct {
	planHeader
	api.SetPlan
}

// setOutcome is what applying a set prints under --json.
type setOutcome struct {
	Changed   bool      `json:"changed"`
	Workloads []outcome `json:"workloads"`
	Deletions []removal `json:"deletions"`
}

func pruneFlag(cmd *cobra.Command, prune *bool) {
	cmd.Flags().BoolVar(prune, "prune", false, "also delete the namespace's workloads that are not among the specs")
}

// in is the same run of the command, in another namespace.
func (a *app) in(namespace string) *app {
	moved := *a
	moved.givenNamespace = namespace
	return &moved
}

// planSet has control plan specs as one.
func (a *app) planSet(ctx context.Context, set *specfile.Set, prune bool) (api.SetPlan, error) {
	unconnected := a.connect() // the login may have a default namespace; the specs' faults are listed without one too
	if err := a.checkSpecs(set); err != nil {
		return api.SetPlan{}, err
	}
	request := api.Set{Specs: each(set.Documents, func(d *specfile.Document) spec.Spec { return d.Spec })}
	if prune {
		first := set.Documents[0]
		request.Prune = first.Spec.Namespace
		if i := slices.IndexFunc(request.Specs, func(s spec.Spec) bool { return s.Namespace != request.Prune }); i >= 0 {
			return api.SetPlan{}, fmt.Errorf("--prune takes the specs of one namespace, but %s is for %s and %s for %s",
				first.Label(), request.Prune, set.Documents[i].Label(), request.Specs[i].Namespace)
		}
	}
	if unconnected != nil {
		return api.SetPlan{}, unconnected
	}
	plan, err := client.Call(ctx, a.control, api.PlanSet, client.At(), request)
	return plan, inSpecs(err, set, api.SpecField)
}

// replanSet is replan for a set, and refuses a stale one itself.
func (a *app) replanSet(ctx context.Context, saved *api.SetPlan, path string) error {
	for _, plan := range saved.Plans {
		if err := a.checkNamespace(plan.Spec.Namespace, inputName(path)); err != nil {
			return err
		}
	}
	request := api.Set{Specs: each(saved.Plans, func(plan api.Plan) spec.Spec { return plan.Spec }), Prune: saved.Prune}
	fresh, err := client.Call(ctx, a.control, api.PlanSet, client.At(), request)
	if err != nil {
		details := api.AsError(err).Details
		for i := range details {
			details[i].Field = specOfSet.ReplaceAllString(details[i].Field, "plans$1.spec")
		}
		return err
	}
	for i := range saved.Plans {
		plan, now := &saved.Plans[i], fresh.Plans[i]
		if isStale(plan, &now) {
			return errStale(plan)
		}
		runStarted := plan.Effect.RunStarted
		if err := refresh(plan, now, path); err != nil {
			return err
		}
		if runStarted != now.Effect.RunStarted {
			return api.Errorf(api.Conflict, "%s has run since the plan, so nothing was changed; plan again", plan.Spec.Name)
		}
	}
	if !slices.EqualFunc(saved.Deletions, fresh.Deletions, func(x, y api.Deletion) bool { return x.Delete == y.Delete }) {
		return api.Errorf(api.Conflict, "what there is to prune has changed since the plan, so nothing was changed; plan again")
	}
	saved.Deletions, saved.Fit = fresh.Deletions, fresh.Fit
	return nil
}

var specOfSet = regexp.MustCompile(`\Aspecs(\[\d+\])`)

// reviewAndApplySet shows a set's plan, asks once, and applies it. One without changes is sent too, so that a stale one conflicts.
func (a *app) reviewAndApplySet(ctx context.Context, plan *api.SetPlan, ask bool, wait waiting) error {
	question := fmt.Sprintf("Apply this plan (%s)?", totals(plan))
	if err := a.review(ctx, ask && plan.Changes(), question, func(s *screen) { showSet(s, plan) }); err != nil {
		return err
	}
	applied, err := client.Call(ctx, a.control, api.ApplySet, client.At(), plan.Apply())
	if err != nil {
		return err
	}
	result, name := setOutcome{Changed: plan.Changes()}, namer(plan)
	for i, one := range applied.Applied {
		s := &plan.Plans[i].Spec
		result.Workloads = append(result.Workloads,
			outcome{Namespace: s.Namespace, Name: s.Name, Applied: one, Changed: plan.Plans[i].Effect.Changes()})
		switch shown, effect := name(s.Namespace, s.Name), plan.Plans[i].Effect; {
		case effect.NewRevision || effect.NewSettings:
			a.tell("Applied %s: revision %d, settings version %d%s.",
				shown, one.Revision, one.SettingsVersion, prefixed("; started ", one.Run))
		case one.Run != "":
			a.tell("Started %s of %s.", one.Run, shown)
		}
	}
	for _, d := range plan.Deletions {
		result.Deletions = append(result.Deletions, removal{Name: d.Name})
		a.tell("Deleting %s.", name(d.Namespace, d.Name))
	}
	if !result.Changed {
		a.tell("Nothing to change.")
	}
	if wait.wanted() {
		ctx, cancel := wait.bound(ctx)
		defer cancel()
		err = a.awaitSet(ctx, plan, &result)
	}
	if a.json {
		a.out.document(result)
	}
	return err
}

// awaitSet waits for each workload, changed or not, after those that it waits for, and ends at the first that fails.
func (a *app) awaitSet(ctx context.Context, plan *api.SetPlan, result *setOutcome) error {
	order := rolloutOrder(plan.Plans)
	for done, i := range order {
		if err := a.awaitMember(ctx, &plan.Plans[i], &result.Workloads[i]); err != nil {
			a.noteHeldUp(ctx, plan, result, order[done+1:])
			return err
		}
	}
	for i, d := range plan.Deletions {
		if err := a.in(d.Namespace).awaitRemoval(ctx, d.Name, d.ID); err != nil {
			return err
		}
		result.Deletions[i].Deleted = true
		a.tell("Deleted %s.", d.Name)
	}
	a.tell("Done: %s in place.", count(len(order), "workload"))
	return nil
}

func (a *app) awaitMember(ctx context.Context, plan *api.Plan, result *outcome) (err error) {
	a = a.in(result.Namespace)
	if plan.Effect.Suspended && !result.Changed {
		a.tell("%s stays suspended.", result.Name)
		return nil
	}
	if plan.Spec.Kind == spec.Job {
		if run := cmp.Or(result.Run, result.OpenRun); run != "" {
			result.Unit, err = a.awaitRun(ctx, result.Name, run)
		}
		return err
	}
	if !result.Changed {
		a.out = &screen{capture: new(strings.Builder)} // it gets no line unless it fails
	}
	return a.awaitChange(ctx, result, plan.Effect.NewSettings && !plan.Effect.NewRevision)
}

// noteHeldUp names those of the workloads that a failed wait has not reached whose rollouts have not begun.
func (a *app) noteHeldUp(ctx context.Context, plan *api.SetPlan, result *setOutcome, rest []int) {
	var held []string
	for _, i := range rest {
		one := &result.Workloads[i]
		if len(plan.Plans[i].Spec.Settings.After) == 0 {
			continue
		}
		w, err := client.Get(ctx, a.control, api.GetWorkload, client.At(one.Namespace, one.Name))
		if err != nil {
			break // the wait's own error follows
		}
		one.Status = &w.Status
		if w.Status.BlockedBy != "" {
			held = append(held, one.Name)
		}
	}
	if len(held) > 0 {
		a.note(yellow, "Not rolled out, because of settings.after: %s. Pods of earlier revisions keep running.", someOf(held))
	}
}

// rolloutOrder lists the indexes of plans so that each comes after those that its settings.after names.
func rolloutOrder(plans []api.Plan) (order []int) {
	unvisited := map[string]int{}
	for i := range plans {
		unvisited[plans[i].Spec.Path()] = i
	}
	var visit func(path string)
	visit = func(path string) {
		i, found := unvisited[path]
		if !found {
			return
		}
		delete(unvisited, path)
		for _, name := range plans[i].Spec.Settings.After {
			visit(plans[i].Spec.Namespace + "/" + name)
		}
		order = append(order, i)
	}
	for i := range plans {
		visit(plans[i].Spec.Path())
	}
	return order
}
