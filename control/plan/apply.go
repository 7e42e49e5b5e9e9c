package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zero/zero/control/ipam"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// Change is an apply whose spec is whole: all that is left to check needs the state.
type Change struct {
	api.Apply
	// Source is the content of the revision that a rollback names. Without it, a rollback needs a deployer.
	Source *spec.Pod
	// Summary is set by Store, and says what it changed.
	Summary string

	namespace, name string
	content         *state.Content
	// set is nil for a change that is applied alone.
	set *Set
}

// Prepare takes over an apply for the workload that a path names. It refuses a spec to which every release's planning
// would add something. One that lacks only later defaults is a rollback's, an unchanged file's or an earlier release's plan.
func Prepare(namespace, name string, apply api.Apply) (*Change, error) {
	c := &Change{Apply: apply, namespace: namespace, name: name}
	var faults []strict.Fault
	unplanned := func(field string) {
		faults = append(faults, strict.Fault{Field: field, Rule: "unplanned",
			Message: "is not as a plan writes it; plan the spec, and apply the plan's spec"})
	}
	c.Spec.Schema = ""
	given := encode(&c.Spec)
	fill(&c.Spec.Namespace, namespace)
	firstDefaults(&c.Spec, 1)
	for _, change := range diff("", given, encode(&c.Spec)) {
		unplanned(change.Field)
	}
	for i := range c.Spec.Pod.Containers {
		container := &c.Spec.Pod.Containers[i]
		if !isResolved(container) {
			unplanned(containerField(i) + ".resolved")
		}
	}
	if c.Spec.Pod.ImageVolumeMiB != 0 {
		unplanned("pod.image_volume_mib")
	}
	eachSecret(&c.Spec.Pod, func(use secretUse) int {
		if use.version == 0 {
			unplanned(use.field + ".version")
		}
		return use.version
	})
	if len(faults) > 0 {
		return nil, api.InvalidDocument(strict.Under("spec", faults))
	}
	var err error
	c.content, err = state.NewContent(&c.Spec.Pod)
	return c, err
}

// Store applies the change on behalf of a token.
func (c *Change) Store(tx *state.Tx, by api.Identity) (applied api.Applied, err error) {
	if _, err := tx.Namespace(c.namespace); err != nil {
		return applied, err
	}
	w := state.Workloads.Get(tx, state.Key(c.namespace, c.name))
	if err := c.checkExpectations(w); err != nil {
		return applied, err
	}
	if err := c.checkRole(tx.View, w, by); err != nil {
		return applied, err
	}
	if err := c.checkReferences(tx.View, w, by); err != nil {
		return applied, err
	}
	if err := c.checkSkipRun(w); err != nil {
		return applied, err
	}
	effect := stores(w, &c.Spec, c.content, c.RolledBackFrom, c.SkipRun)
	if err := c.checkRunAgain(tx.View, w, effect); err != nil {
		return applied, err
	}
	revision := api.Revision{CreatedAt: tx.Now.UTC(), CreatedBy: by.Name, RolledBackFrom: c.RolledBackFrom}
	var changed []api.Change
	if w == nil {
		w, err = c.create(tx)
		if err != nil {
			return applied, err
		}
	} else {
		if effect.NewRevision {
			changed = PodChanges(w.Current().Pod, c.content.Pod)
		}
		for _, change := range changed {
			revision.Changed = append(revision.Changed, change.Field)
		}
		if effect.NewSettings {
			changed = append(changed, diff("settings", encode(&w.Settings), encode(&c.Spec.Settings))...)
		}
	}
	if effect.NewSettings {
		w = storeSettings(tx, w, c.Spec.Settings)
	}
	if effect.NewRevision {
		w = c.addRevision(tx, w, revision)
	}
	if w.Settings.AdoptVolumes {
		volumeops.Adopt(tx, w, by.Name)
	}
	c.Summary, applied = summary(w, changed), api.Applied{Revision: w.Revision, SettingsVersion: w.SettingsVersion}
	if effect.RunStarted || c.RunAgain {
		run, err := reconcile.StartRun(tx, w, reconcile.TriggerApply, nil)
		if err != nil {
			return api.Applied{}, err
		}
		applied.Run = run.Key
	} else if c.set != nil && !c.SkipRun && reconcile.IsUnprovenJob(w) {
		if last := reconcile.LastRun(tx.View, w); last != nil && !last.Run.Finished() {
			applied.OpenRun = last.Key
		}
	}
	return applied, nil
}

// addRevision keeps a migration that has run, or is running, from having to run again for a new password.
func (c *Change) addRevision(tx *state.Tx, before *state.Workload, revision api.Revision) *state.Workload {
	reconcile.Hold(tx, before, c.content)
	tx.AddRevision(before.Key, revision, c.content)
	return tx.UpdateWorkload(before.Key, func(w *record.Workload) {
		if !c.SkipRun {
			w.RunsCountFrom = 0
			return
		}
		w.RunsCountFrom = cmp.Or(before.RunsCountFrom, before.Revision)
		if !reconcile.IsUnprovenJob(before) {
			w.Proven = w.Revision
		}
	})
}

func (c *Change) create(tx *state.Tx) (*state.Workload, error) {
	address, err := ipam.TakeWorkloadAddress(tx, state.Key(c.namespace, c.name))
	if err != nil {
		return nil, err
	}
	return tx.AddWorkload(record.Workload{
		ID: tx.NewID(), Namespace: c.namespace, Name: c.name, Kind: c.Spec.Kind, Stateful: c.Spec.Stateful, CreatedAt: tx.Now,
		Address: address,
	}), nil
}

func storeSettings(tx *state.Tx, w *state.Workload, settings spec.Settings) *state.Workload {
	if log := tx.Log(w.Namespace, w.Name); len(settings.Webhooks)+len(log.Hooks) > 0 {
		var hooks []record.Hook
		for _, webhook := range settings.Webhooks {
			hook := record.Hook{Webhook: webhook, Delivered: log.Last} // a new one starts with the next event
			if i := log.HookIndex(webhook.URL); i >= 0 {
				hook.Delivered = log.Hooks[i].Delivered
			}
			hooks = append(hooks, hook)
		}
		tx.UpdateLog(w.Namespace, w.Name, func(g *record.Log) { g.Hooks = hooks })
	}
	autoscaled := 0
	if settings.Autoscale != nil && w.Current() != nil {
		autoscaled = replicasAfter(w, settings)
	}
	return tx.UpdateWorkload(w.Key, func(w *record.Workload) {
		w.Autoscaled = autoscaled
		// A new schedule starts from now: it has missed nothing.
		rescheduled := settings.Schedule != w.Settings.Schedule || settings.TimeZone != w.Settings.TimeZone
		if rescheduled && tx.Now.After(w.ScheduledUntil) {
			w.ScheduledUntil = tx.Now.UTC()
		}
		w.Settings, w.SettingsVersion = settings, tx.Next(w.SettingsVersion)
	})
}

func (c *Change) checkExpectations(w *state.Workload) error {
	revision, settingsVersion := 0, 0
	if w != nil {
		if err := w.CheckAlive(); err != nil {
			return err
		}
		revision, settingsVersion = w.Revision, w.SettingsVersion
	}
	if c.ExpectedRevision == revision && c.ExpectedSettingsVersion == settingsVersion {
		return nil
	}
	conflict := api.Errorf(api.Conflict, "%s has changed since the plan: it is now at revision %d and settings version %d; plan again",
		c.name, revision, settingsVersion)
	if w == nil {
		conflict = api.Errorf(api.Conflict, "%.80q does not exist, though the plan expects it to; plan again", c.name)
	}
	stale := func(field string, expected, current int) {
		if expected != current {
			conflict.Details = append(conflict.Details, strict.Fault{Field: field, Rule: "stale",
				Message: fmt.Sprintf("is %d, and the current one is %d", expected, current), Allowed: []string{fmt.Sprint(current)}})
		}
	}
	stale("expected_revision", c.ExpectedRevision, revision)
	stale("expected_settings_version", c.ExpectedSettingsVersion, settingsVersion)
	return conflict
}

func (c *Change) checkReferences(s state.View, w *state.Workload, by api.Identity) error {
	if c.RolledBackFrom != 0 && (w == nil || w.CheckRevision(c.RolledBackFrom) != nil) {
		return api.InvalidDocument([]strict.Fault{{Field: "rolled_back_from", Rule: "reference",
			Message: "names no revision of this workload; take it from a rollback's plan"}})
	}
	pins := pinner{view: s, set: c.set, namespace: c.namespace, ifDeleted: "plan again"}
	pins.images(&c.Spec.Pod, nil)
	eachSecret(&c.Spec.Pod, pins.pin)
	pins.volumes(&c.Spec, w)
	pins.webhooks(c.Spec.Settings)
	pins.certificates(&c.Spec.Pod, nil)
	pins.after(&c.Spec, w, c.RolledBackFrom != 0 || w != nil && SameButForSecrets(w.Current().Pod, &c.Spec.Pod))
	faults := slices.Concat(checkIdentity(&c.Spec, c.namespace, c.name, w), pins.faults, checkPublic(s, c.set, &c.Spec, w, by))
	if len(faults) > 0 {
		return api.InvalidDocument(strict.Under("spec", faults))
	}
	return nil
}
