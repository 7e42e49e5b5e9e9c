package reconcile

import (
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// maxResumes is how many times in a row a unit gets another pod of an old revision that has ended unasked.
const maxResumes = 3

// Fate is what a revision does to a unit.
type Fate int

// The fates of a unit.
const (
	// Unaffected is a unit that has no pod, runs the same already, is on its way out, or stays finished.
	Unaffected Fate = iota
	// Updated is a running pod that gets other files or network rules, or larger volumes, and stays.
	Updated
	// Replaced is a running pod that makes way for a new one.
	Replaced
	// RunAgain is a finished unit that gets a new pod.
	RunAgain
)

// FateOf says what becomes of a service's or daemon's unit if a content is its workload's current one. Plans and passes both go by it.
func FateOf(v state.View, u *state.Unit, next *state.Content) Fate {
	switch {
	case u.Pod == nil || u.Pod.Stop != "" || u.Stopped != "" || u.Retiring || next.Equal(u.Content()):
		return Unaffected
	case u.Pod.Live() && v.KeepsPod(u, next):
		return Updated
	case u.Pod.Live():
		return Replaced
	case !Finished(u) || next.Adopts(u.Content()):
		return Unaffected
	case u.Keyed && !u.Interrupted: // it ran for its caller, and only a caller knows whether it may run twice
		return Unaffected
	}
	return RunAgain
}

// Finished reports whether the pod of a service's or daemon's unit has ended by itself, and the policy gives it no other.
func Finished(u *state.Unit) bool {
	return u.Pod.Ended() && u.Pod.Stop == "" && endedForGood(u)
}

func endedForGood(u *state.Unit) bool {
	return u.Pod.End.Phase != link.Stopped && !isPoolMember(u) && u.Content().Pod.Restart != spec.RestartAlways
}

// adoptRevision moves running pods to a revision that needs no new pod.
func (p *pass) adoptRevision() {
	for _, u := range p.units {
		if u.Pod.Wanted() && u.Pod.Revision != p.w.Target() && p.tx.KeepsPod(u, p.w.TargetContent()) {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.Revision = p.w.Target() })
			p.requestSizes(u)
		}
	}
}

// clearEnded takes ended pods away, so that their units get successors or go.
func (p *pass) clearEnded() {
	p.removeRetired()
	var resumed []*state.Unit
	for _, u := range p.units {
		switch {
		case u.Pod == nil && u.Fallback != 0 && !p.keepsFallback(u):
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Fallback = 0 })
		case !u.Pod.Ended():
		case p.resumes(u):
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Fallback, u.Losses, u.Pod = u.Pod.Revision, u.Losses+1, nil })
			resumed = append(resumed, u)
		case p.startsAfresh(u):
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Losses, u.Pod = 0, nil })
			p.setOverdue(u, time.Time{}, false)
		case !Finished(u) && p.waitOutBackoff(u.Pod.EndedAt, u.Losses):
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Losses, u.Pod = u.Losses+1, nil })
		}
	}
	p.start(resumed)
	for _, u := range resumed {
		if u.Progress.Unplaced.Blocked() { // the current revision may fit where the old one does not
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Fallback = 0 })
		}
	}
}

// startsAfresh reports whether an ended pod's successor is somebody's wish, and so waits for no back-off.
func (p *pass) startsAfresh(u *state.Unit) bool {
	switch {
	case u.Stopped != "" || u.Pod.Restarts != p.w.Restarts:
		return true
	case Finished(u):
		return FateOf(p.tx.View, u, p.w.TargetContent()) == RunAgain
	case u.Pod.Stop == unit.ReasonShutdown && u.Pod.Unproven: // the pod's own doing, and too soon
		return u.Pod.Revision != p.w.Target()
	}
	return u.Pod.Stop != "" || u.Pod.Revision != p.w.Target()
}

// resumes reports whether an old pod that had served and has ended unasked gets a successor of its own revision. That lasts until
// the current one is proven, or a reboot would turn a stalled rollout into an outage. A pool refills from its fallback instead.
func (p *pass) resumes(u *state.Unit) bool {
	unasked := u.Pod.Stop == "" || stoppedForShared(u)
	return p.w.Proven != p.w.Target() && !u.Pod.Unproven && unasked && u.Stopped == "" && u.Losses < maxResumes &&
		!isPoolMember(u) && !Finished(u) && !p.tx.UpdatesInPlace(p.w.TargetContent(), u.Content())
}

func (p *pass) keepsFallback(u *state.Unit) bool {
	if isPoolMember(u) {
		return u.Fallback == p.w.Fallback
	}
	return p.w.Proven != p.w.Target() && u.Stopped == "" && !u.Progress.Unplaced.Blocked()
}
