package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// What starts a run.
const (
	TriggerApply    = "apply"
	TriggerManual   = "manual"
	TriggerSchedule = "schedule"
)

// maxOpenRuns keeps a schedule from piling runs up without end while they cannot finish.
const maxOpenRuns = 1000

func isOpen(u *state.Unit) bool { return !u.Run.Finished() }

// CheckRun says why a job or cron job cannot have another run now.
func CheckRun(v state.View, w *state.Workload) error {
	open := filter(v.UnitsOf(w), isOpen)
	switch {
	case len(open) > 0 && w.Settings.Concurrency == spec.Forbid:
		return api.Errorf(api.Conflict,
			"the run %s of %s is still under way, and settings.concurrency is forbid; wait for it to finish, "+
				"or end it with `zero cancel %[2]s %[1]s`", open[0].Key, w.Name)
	case len(open) >= maxOpenRuns:
		return api.Errorf(api.Conflict, "%s has %d runs under way, which is the limit; wait for some to finish", w.Name, len(open))
	}
	return nil
}

// StartRun adds a run of the current revision, if CheckRun allows one. The override may be nil.
func StartRun(tx *state.Tx, w *state.Workload, trigger string, override *spec.Override) (*state.Unit, error) {
	if err := CheckRun(tx.View, w); err != nil {
		return nil, err
	}
	w = tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Runs = tx.Next(w.Runs) })
	p := &pass{tx: tx, w: w, units: tx.UnitsOf(w)}
	return p.addRun("run-"+strconv.Itoa(w.Runs), record.Run{Trigger: trigger, Override: override}), nil
}

// CancelRun stops a run on behalf of a token. It fails, and is not tried again.
func CancelRun(tx *state.Tx, u *state.Unit, by string) error {
	switch {
	case u.Run == nil:
		return api.Errorf(api.Invalid, "%s is a %s, and only jobs and cron jobs have runs", u.Workload.Name, u.Workload.Kind)
	case !isOpen(u) || u.Pod.Ended() && u.Pod.End.Phase == link.Succeeded:
		return api.Errorf(api.Conflict, "the run %s of %s has already ended", u.Key, u.Workload.Name)
	}
	cutShort(tx, u, transition.StopCancelled, "cancelled by "+by)
	return nil
}

func (p *pass) addRun(key string, run record.Run) *state.Unit {
	if p.w.Settings.Concurrency == spec.Replace {
		for _, u := range p.filter(isOpen) {
			why := "replaced by the run " + key + ", since settings.concurrency is replace"
			if run.Trigger == TriggerSchedule && u.Run.Failure == "" { // nobody called it off: it has run out of time
				p.tx.UpdateUnit(u, func(u *record.Unit) { u.Run.Failure = why })
			}
			cutShort(p.tx, u, transition.StopReplaced, why)
		}
	}
	if p.w.Suspended { // however often it is applied meanwhile, resuming it starts the last apply's run alone
		for _, u := range p.filter(func(u *state.Unit) bool { return isOpen(u) && u.Run.Trigger == TriggerApply }) {
			cutShort(p.tx, u, transition.StopSuspend, "superseded by the run "+key+" while the job was suspended")
		}
	}
	run.Revision = p.w.Target()
	return p.add(record.Unit{Key: key, Run: &run})
}

// keepRuns takes each run a step on, starts those that are due, and forgets the oldest finished ones.
func (p *pass) keepRuns() {
	for _, u := range p.filter(isOpen) {
		if u.Pod.Ended() && !FinishRun(p.tx, u) && !p.w.Suspended {
			p.prepareNextAttempt(u)
		}
		p.limitRun(u)
	}
	p.proveJob()
	if p.w.Kind == spec.CronJob && !p.w.Suspended {
		p.schedule()
	}
	open := p.filter(isOpen)
	switch {
	case p.w.Suspended:
		p.suspendRuns(open)
	// A replacing run waits until the replaced one has stopped: the two never overlap.
	case p.w.Settings.Concurrency != spec.Replace || !slices.ContainsFunc(open, func(u *state.Unit) bool { return u.Run.Failure != "" }):
		p.start(open)
	}
	for _, u := range open {
		p.limitRun(u)
	}
	finished := p.filter(func(u *state.Unit) bool { return !isOpen(u) })
	if excess := len(finished) - p.w.Settings.KeepRuns; excess > 0 {
		// By finishing time, so that whoever waits on a long run still finds its result.
		slices.SortStableFunc(finished, func(a, b *state.Unit) int { return a.Run.FinishedAt.Compare(b.Run.FinishedAt) })
		p.retire(finished[:excess], transition.StopDelete)
	}
}

// prepareNextAttempt takes a run's ended pod away, once any back-off is over.
func (p *pass) prepareNextAttempt(u *state.Unit) {
	if stoppedBySuspension(u) {
		p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod, u.Run.Suspensions = nil, u.Run.Suspensions+1 })
	} else if p.waitOutBackoff(u.Pod.EndedAt, u.Run.Attempts-u.Run.Suspensions) {
		transition.Withdraw(p.tx, u)
	}
}

// FinishRun gives an open run whose pod has ended its result, and reports whether it has one. If not, it is to be tried again.
func FinishRun(tx *state.Tx, u *state.Unit) bool {
	switch end := u.Pod.End; {
	case end.Phase == link.Succeeded, end.Phase == link.Stopped && end.Lifecycle.Draining == unit.ReasonShutdown:
		finish(tx, u, "")
	case u.Run.Failure != "":
		finish(tx, u, u.Run.Failure)
	case end.ExitCode != nil && *end.ExitCode == api.ExitUnknown:
		finishUnknown(tx, u, cmp.Or(end.Reason, "nothing saw how the pod ended"))
	case stoppedBySuspension(u) && exitedWithZero(end):
		finishUnknown(tx, u, "it exited with 0 while the suspension was stopping it")
	case stoppedBySuspension(u):
		return false
	case u.Run.Attempts-u.Run.Suspensions > *u.Workload.Settings.Retries:
		finish(tx, u, failure(u))
	default:
		return false
	}
	return true
}

func cannotStart(u *state.Unit) bool {
	return u.Pod.Live() && u.Report.Stuck && u.Report.Phase == link.Starting
}

// limitRun ends a run that is out of time, or that cannot start and has a newer revision to make way for.
func (p *pass) limitRun(u *state.Unit) {
	timeout := *p.w.Settings.TimeoutSeconds
	blocked := u.Progress.Unplaced.NeverFits || cannotStart(u) || u.Progress.Unplaced.Blocked() && p.sizeTakenBack(u)
	switch {
	case !isOpen(u) || u.Run.Failure != "" || isHeld(u) || p.w.Suspended && !u.Pod.Live():
	case timeout > 0 && p.waitUntil(cmp.Or(u.Run.ReleasedAt, u.CreatedAt).Add(time.Duration(timeout)*time.Second)):
		cutShort(p.tx, u, transition.StopTimeout,
			fmt.Sprintf("timed out after %d s; raise settings.timeout_seconds if it needs longer", timeout))
	case blocked && u.Run.Revision != p.w.Target():
		cutShort(p.tx, u, transition.StopReplaced, fmt.Sprintf("it could not start, and revision %d has superseded it", p.w.Target()))
	}
}

// cutShort has a run fail, once its pod has stopped.
func cutShort(tx *state.Tx, u *state.Unit, stop, why string) {
	if u.Run.Failure == "" {
		tx.UpdateUnit(u, func(u *record.Unit) { u.Run.Failure, u.Run.CalledOff = why, stop != transition.StopTimeout })
	}
	if !u.Pod.Live() {
		finish(tx, u, u.Run.Failure)
		return
	}
	drainSeconds := new(0) // a limit or a person has said that its work is to end, even if it is draining already
	if stop == transition.StopReplaced {
		drainSeconds = nil
	}
	transition.Drain(tx, u, stop, drainSeconds)
}

func finish(tx *state.Tx, u *state.Unit, failure string) {
	tx.UpdateUnit(u, func(u *record.Unit) { u.Run.FinishedAt, u.Run.Failure = tx.Now, failure })
	tx.UpdateProgress(u, func(progress *state.Progress) { progress.Unplaced = state.PlacementFailure{} })
}

// finishUnknown fails a run of which nobody can tell whether it has done its work.
func finishUnknown(tx *state.Tx, u *state.Unit, why string) {
	finish(tx, u, fmt.Sprintf("%s; its work may have been done, so it is not tried again: check, then use `zero run %s`",
		why, u.Workload.Name))
}

func failure(u *state.Unit) string {
	reason := cmp.Or(u.Pod.End.Reason, "its pod "+string(u.Pod.End.Phase))
	if failed := u.Run.Attempts - u.Run.Suspensions; failed > 1 {
		return fmt.Sprintf("all %d attempts failed; the last: %s", failed, reason)
	}
	return reason
}
