package plan

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// after refuses a settings.after that could never be met.
func (p *pinner) after(planned *spec.Spec, stored *state.Workload, fromStore bool) {
	find := func(name string) *state.Workload { return p.set.workload(p.view, state.Key(p.namespace, name)) }
	// A workload can still be scaled, rolled back and given new secrets once one that it names has been deleted.
	leftOver := func(name string) bool {
		return stored != nil && slices.Contains(stored.Settings.After, name) && !p.set.replaces(state.Key(p.namespace, name)) &&
			(fromStore || bytes.Equal(encode(&planned.Pod), encode(stored.Current().Pod)))
	}
	for i, name := range planned.Settings.After {
		field, other := strict.Index("settings.after", i), find(name)
		switch missing := other == nil || other.Deleting; {
		case name == planned.Name:
		case missing && leftOver(name):
			p.warnings = append(p.warnings, fmt.Sprintf("%s names %s, which has been deleted", field, name))
		case missing:
			p.fault(field, p.whyAbsent(name))
		case other.Kind == spec.CronJob:
			p.fault(field, name+" is a cron job, which neither becomes ready nor ends; name a service, a daemon or a job")
		}
	}
	p.faults = append(p.faults, planned.CheckCycle(func(name string) []string {
		if other := find(name); other != nil && !other.Deleting {
			return other.Settings.After
		}
		return nil
	})...)
}

// whyAbsent is the fault of naming a workload that will not be there.
func (p *pinner) whyAbsent(name string) string {
	if p.set.replaces(state.Key(p.namespace, name)) {
		return name + " is not among the specs, so pruning deletes it; add its spec, or remove this"
	}
	return fmt.Sprintf("the namespace %s has no workload %.80q; apply it first, or together with this spec%s",
		p.namespace, name, strict.Suggest(name, p.workloadNames()))
}

func (p *pinner) workloadNames() (names []string) {
	for name := range state.Workloads.From(p.view, state.Key(p.namespace, ""), "") {
		names = append(names, name)
	}
	if p.set != nil {
		for _, member := range p.set.members {
			if member.Namespace == p.namespace {
				names = append(names, member.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// addOrder tells in a plan's effect what its revision waits for, and whether a set runs its job again.
func (d *Draft) addOrder(v state.View, stored *state.Workload, set *Set) {
	e, planned := &d.plan.Effect, &d.plan.Spec
	if e.NewRevision && reconcile.WillWait(stored, planned.Settings, d.content) {
		e.Summary += "; waits for " + strict.List(planned.Settings.After, "and")
	}
	if set == nil || e.NewRevision || !reconcile.NeedsRun(v, stored) {
		return
	}
	e.RunStarted, e.Summary = true, fmt.Sprintf("starts a run, since revision %d has not had one", stored.Revision)
	if last := reconcile.LastRun(v, stored); last != nil {
		e.Summary = fmt.Sprintf("runs again, since %s failed", last.Key)
	}
	if e.NewSettings {
		e.Summary = "changes settings; " + e.Summary
	}
}

// checkRunAgain refuses a plan that was made before its job's latest run started or ended, where that changes what it should do.
func (c *Change) checkRunAgain(v state.View, w *state.Workload, effect api.Effect) error {
	needed := !effect.NewRevision && reconcile.NeedsRun(v, w)
	switch {
	case c.RunAgain && !needed:
		return api.Errorf(api.Conflict, "the plan runs %s again, but it is not a job whose last run has failed; plan again", c.name)
	case needed && !c.RunAgain && c.set != nil:
		return api.Errorf(api.Conflict, "the run of %s has failed since the plan; plan again", c.name)
	}
	return nil
}
