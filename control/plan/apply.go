package plan

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// Change is an apply whose spec is whole: all that is left to check needs the state.
type Change struct {
	api.Apply
	// Summary is set by Store, and says what it changed.
	Summary string

	namespace, name string
	content         *state.Content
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
		if !isResolved(container) || (container.PullSecret == "") != (container.Resolved.PullSecretVersion == 0) {
			unplanned(containerField(i) + ".resolved")
		}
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

// Store applies the change on behalf of a token, or changes nothing and says why.
func (c *Change) Store(s *state.State, by string, at state.Moment) (api.Applied, error) {
	namespace, err := s.Namespace(c.namespace)
	if err != nil {
		return api.Applied{}, err
	}
	w := namespace.Workloads[c.name]
	if err := c.checkExpectations(w); err != nil {
		return api.Applied{}, err
	}
	if err := c.checkReferences(s, namespace, w); err != nil {
		return api.Applied{}, err
	}
	effect := stores(w, &c.Spec, c.content, c.RolledBackFrom)
	revision := api.Revision{CreatedAt: at.Now.UTC(), CreatedBy: by, RolledBackFrom: c.RolledBackFrom}
	var changed []api.Change
	if w == nil {
		w = &state.Workload{ID: at.NewID(), Namespace: c.namespace, Name: c.name, Kind: c.Spec.Kind, Stateful: c.Spec.Stateful,
			CreatedAt: at.Now}
		w.Address, err = s.TakeAddress()
		if err != nil {
			return api.Applied{}, err
		}
		s.AddWorkload(w)
	} else if effect.NewRevision {
		changed = diff("pod", encode(w.Current().Pod), encode(c.content.Pod))
		for _, change := range changed {
			revision.Changed = append(revision.Changed, change.Field)
		}
	}
	if settings := c.Spec.Settings; effect.NewSettings {
		if c.ExpectedRevision != 0 {
			changed = append(changed, diff("settings", encode(&w.Settings), encode(&settings))...)
		}
		// A new schedule starts from now: it has missed nothing.
		if rescheduled := settings.Schedule != w.Settings.Schedule || settings.TimeZone != w.Settings.TimeZone; rescheduled &&
			at.Now.After(w.ScheduledUntil) {
			w.ScheduledUntil = at.Now.UTC()
		}
		w.Settings = settings
		w.SettingsVersion = s.Next(w.SettingsVersion)
		s.ApplyHooks(w)
		s.SaveWorkload(w)
	}
	if effect.NewRevision {
		s.AddRevision(w, revision, c.content)
	}
	if w.Settings.AdoptVolumes {
		s.AdoptVolumes(w, by, at.Now)
	}
	c.Summary = summary(w, changed)
	applied := api.Applied{Revision: w.Revision, SettingsVersion: w.SettingsVersion}
	if effect.RunStarted {
		applied.Run = reconcile.StartRun(s, w, reconcile.TriggerApply, at).Key
	}
	return applied, nil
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

func (c *Change) checkReferences(s *state.State, namespace *state.Namespace, w *state.Workload) error {
	if c.RolledBackFrom != 0 && (w == nil || w.CheckRevision(c.RolledBackFrom) != nil) {
		return api.InvalidDocument([]strict.Fault{{Field: "rolled_back_from", Rule: "reference",
			Message: "names no revision of this workload; take it from a rollback's plan"}})
	}
	pins := pinner{state: s, namespace: namespace, ifDeleted: "plan again"}
	pins.images(&c.Spec.Pod, nil)
	eachSecret(&c.Spec.Pod, pins.pin)
	pins.volumes(&c.Spec, w)
	pins.webhooks(c.Spec.Settings)
	if faults := slices.Concat(checkIdentity(&c.Spec, c.namespace, c.name, w), pins.faults, checkPublic(s, &c.Spec, w)); len(faults) > 0 {
		return api.InvalidDocument(strict.Under("spec", faults))
	}
	if w != nil && w.Kind == spec.Job && stores(w, &c.Spec, c.content, c.RolledBackFrom).RunStarted {
		return reconcile.CheckRun(w)
	}
	return nil
}
