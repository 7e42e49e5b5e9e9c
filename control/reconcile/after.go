package reconcile

import (
	"cmp"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/spec"
)

// awaitAfter keeps a unit of a waiting revision from having a pod. Its workload's status says more.
func awaitAfter(u *state.Unit) (none state.PlacementFailure) {
	if isHeld(u) {
		return state.PlacementFailure{Transient: true, Reason: "waiting for the workloads of settings.after"}
	}
	return none
}

// awaitEarlierRun keeps the migrations of two releases apart: a job that others wait for runs its revisions in turn.
func (p *pass) awaitEarlierRun(u *state.Unit) (none state.PlacementFailure) {
	if p.w.Kind != spec.Job || len(p.tx.WaitersFor(p.w.Key)) == 0 {
		return none
	}
	for _, earlier := range p.units {
		if isOpen(earlier) && earlier.Run.Revision < u.Run.Revision {
			return state.PlacementFailure{Transient: true,
				Reason: "waiting for the run " + earlier.Key + ", of an earlier revision, to end"}
		}
	}
	return none
}

// previous is the revision that would serve while the next one waits, or 0. A job has none: each of its revisions is to run.
func previous(w *state.Workload) int {
	switch {
	case w == nil || w.Current() == nil || w.Kind == spec.Job:
		return 0
	case w.Waiting:
		return w.Previous
	}
	return w.Revision
}

// WillWait reports whether a new revision of a workload, which may be nil, waits for settings.after.
// One that goes back to what the pods run, or ran before a rollout that has not got anywhere, has nothing to wait for.
func WillWait(w *state.Workload, settings spec.Settings, next *state.Content) bool {
	repeats := func(revision int) bool { return w.Contents[revision] != nil && next.Equal(w.Contents[revision]) }
	return len(settings.After) > 0 && (previous(w) == 0 || !repeats(previous(w)) && !repeats(w.Proven))
}

// Hold has the revision that is about to be added wait, if it is to. The runs of one that is still waiting never start.
func Hold(tx *state.Tx, w *state.Workload, next *state.Content) {
	for _, u := range tx.UnitsOf(w) {
		if u.Run != nil && isOpen(u) && isHeld(u) {
			cutShort(tx, u, transition.StopReplaced, "a newer revision superseded it while it waited for settings.after")
		}
	}
	waiting, serving := WillWait(w, w.Settings, next), 0
	if waiting {
		serving = previous(w)
	}
	tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Waiting, w.Previous = waiting, serving })
}

// Release lets a workload's waiting revision roll out.
func Release(tx *state.Tx, w *state.Workload) {
	for _, u := range tx.UnitsOf(w) {
		if u.Run != nil && isOpen(u) && isHeld(u) {
			tx.UpdateUnit(u, func(u *record.Unit) { u.Run.ReleasedAt = tx.Now })
		}
	}
	tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Waiting, w.Previous = false, 0 })
}

func isHeld(u *state.Unit) bool { return u.Workload.Waiting && u.Revision() == u.Workload.Revision }

// isRunOfSpec reports whether a run does what its job's current revision says.
func isRunOfSpec(u *state.Unit) bool {
	return u.Run.Revision >= cmp.Or(u.Workload.RunsCountFrom, u.Workload.Revision) && u.Run.Override == nil
}

// proveJob notes that a job's current revision has succeeded. That outlasts the run, and later ones that fail.
func (p *pass) proveJob() {
	succeeded := func(u *state.Unit) bool { return isRunOfSpec(u) && !isOpen(u) && u.Run.Failure == "" }
	if p.w.Kind == spec.Job && p.w.Proven != p.w.Revision && slices.ContainsFunc(p.units, succeeded) {
		p.updateWorkload(func(w *record.Workload) { w.Proven = w.Revision })
	}
}

// LastRun is the newest run of a job's current revision that is under way, or else the newest that has ended, or nil.
func LastRun(v state.View, w *state.Workload) (last *state.Unit) {
	for _, u := range filter(v.UnitsOf(w), isRunOfSpec) {
		if last == nil || isOpen(u) || !isOpen(last) {
			last = u
		}
	}
	return last
}

// IsUnprovenJob reports whether a workload is a job whose current revision has yet to succeed.
func IsUnprovenJob(w *state.Workload) bool { return w.Kind == spec.Job && w.Proven != w.Revision }

// NeedsRun reports whether a job's current revision will not succeed without another run.
func NeedsRun(v state.View, w *state.Workload) bool {
	if !IsUnprovenJob(w) || w.Suspended {
		return false
	}
	last := LastRun(v, w)
	return last == nil || !isOpen(last) && last.Run.Failure != ""
}
