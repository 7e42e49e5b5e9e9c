package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/zero/zero/control/state"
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
func CheckRun(w *state.Workload) error {
	open := unitsOf(w, isOpen)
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

// StartRun adds a run of the current revision, which CheckRun has allowed.
func StartRun(s *state.State, w *state.Workload, trigger string, at state.Moment) *state.Unit {
	w.Runs = s.Next(w.Runs)
	s.SaveWorkload(w)
	return (&pass{s: s, w: w, Moment: at}).addRun("run-"+strconv.Itoa(w.Runs), state.Run{Trigger: trigger})
}

// CancelRun stops a run on behalf of a token. It fails, and is not tried again.
func CancelRun(s *state.State, u *state.Unit, by string, at state.Moment) error {
	switch {
	case u.Run == nil:
		return api.Errorf(api.Invalid, "%s is a %s, and only jobs and cron jobs have runs", u.Workload.Name, u.Workload.Kind)
	case !isOpen(u) || u.Pod != nil && !u.Pod.Live() && u.Pod.End.Phase == link.Succeeded:
		return api.Errorf(api.Conflict, "the run %s of %s has already ended", u.Key, u.Workload.Name)
	}
	(&pass{s: s, w: u.Workload, Moment: at}).cutShort(u, stopCancelled, "cancelled by "+by)
	s.Touch(u.Workload)
	return nil
}

func (p *pass) addRun(key string, run state.Run) *state.Unit {
	if p.w.Settings.Concurrency == spec.Replace {
		for _, u := range p.units(isOpen) {
			p.cutShort(u, stopReplaced, "replaced by the run "+key+", since settings.concurrency is replace")
		}
	}
	run.Revision = p.w.Revision
	u := &state.Unit{Key: key, Run: &run}
	p.s.AddUnit(p.w, u, p.Moment)
	return u
}

// runs takes each run a step on, starts those that are due, and forgets the oldest finished ones.
func (p *pass) runs() {
	for _, u := range p.units(isOpen) {
		p.advance(u)
	}
	if p.w.Kind == spec.CronJob {
		p.schedule()
	}
	open := p.units(isOpen)
	// A replacing run waits until the replaced one has stopped: the two never overlap.
	if p.w.Settings.Concurrency != spec.Replace || !slices.ContainsFunc(open, func(u *state.Unit) bool { return u.Run.Failure != "" }) {
		p.start(open)
	}
	for _, u := range open {
		p.watchRun(u)
	}
	finished := p.units(func(u *state.Unit) bool { return !isOpen(u) })
	if excess := len(finished) - p.w.Settings.KeepRuns; excess > 0 {
		// By finishing time, so that whoever waits on a long run still finds its result.
		slices.SortStableFunc(finished, func(a, b *state.Unit) int { return a.Run.FinishedAt.Compare(b.Run.FinishedAt) })
		p.retire(finished[:excess], stopDelete)
	}
}

func (p *pass) advance(u *state.Unit) {
	if pod := u.Pod; pod != nil && !pod.Live() {
		end := pod.End
		switch {
		case end.Phase == link.Succeeded, end.Phase == link.Stopped && end.Life.Draining == unit.ReasonShutdown:
			p.finish(u, "")
		case u.Run.Failure != "":
			p.finish(u, u.Run.Failure)
		case end.ExitCode != nil && *end.ExitCode == api.ExitUnknown:
			p.finish(u, fmt.Sprintf("%s; its work may have been done, so it is not tried again: check, then use `zero run %s`",
				cmp.Or(end.Reason, "nothing saw how the pod ended"), p.w.Name))
		case u.Run.Attempts > *p.w.Settings.Retries:
			p.finish(u, failure(u))
		case p.backedOff(pod, u.Run.Attempts):
			p.s.Withdraw(u)
		}
	}
	p.watchRun(u)
}

// watchRun ends a run that is out of time, or that cannot start and has a newer revision to make way for.
func (p *pass) watchRun(u *state.Unit) {
	timeout := *p.w.Settings.TimeoutSeconds
	blocked := u.Unplaced != nil && u.Unplaced.Hopeless || u.Pod.Live() && u.Pod.Status.Stuck && u.Pod.Status.Phase == link.Starting
	switch {
	case !isOpen(u) || u.Run.Failure != "":
	case timeout > 0 && p.reached(u.CreatedAt.Add(time.Duration(timeout)*time.Second)):
		p.cutShort(u, stopTimeout, fmt.Sprintf("timed out after %d s; raise settings.timeout_seconds if it needs longer", timeout))
	case blocked && u.Run.Revision != p.w.Revision:
		p.cutShort(u, stopReplaced, fmt.Sprintf("it could not start, and revision %d has superseded it", p.w.Revision))
	}
}

func (p *pass) cutShort(u *state.Unit, stop, why string) {
	u.Run.Failure = cmp.Or(u.Run.Failure, why)
	if !u.Pod.Live() {
		p.finish(u, u.Run.Failure)
		return
	}
	if stop != stopReplaced && u.DrainSeconds() > 0 {
		u.Pod.DrainSeconds = new(0) // a limit or a person has said that its work is to end, even if it is draining already
		p.s.SaveUnit(u)
	}
	p.s.StopPod(u, stop)
}

func (p *pass) finish(u *state.Unit, failure string) {
	u.Run.FinishedAt, u.Run.Failure, u.Unplaced = p.Now, failure, nil
	p.s.SaveUnit(u)
}

func failure(u *state.Unit) string {
	reason := cmp.Or(u.Pod.End.Reason, "its pod "+string(u.Pod.End.Phase))
	if u.Run.Attempts > 1 {
		return fmt.Sprintf("all %d attempts failed; the last: %s", u.Run.Attempts, reason)
	}
	return reason
}
