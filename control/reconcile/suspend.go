package reconcile

import (
	"slices"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// keepSuspended drains a service's or daemon's pods. Its units stay, with their labels, user data and volumes, and each gets
// a pod of the current revision once it is resumed.
func (p *pass) keepSuspended() {
	for _, u := range p.units {
		transition.StopPod(p.tx, u, transition.StopSuspend)
	}
	p.retire(p.filter(isGivenUp), transition.StopSuspend)
	for _, u := range p.units {
		if u.Fallback != 0 || u.Pod.Ended() && (!Finished(u) || p.startsAfresh(u)) {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod, u.Fallback, u.Losses = nil, 0, 0 })
		}
		p.clearUnplaced(u)
		p.setOverdue(u, time.Time{}, false)
	}
	if p.w.Fallback != 0 {
		p.updateWorkload(func(w *record.Workload) { w.Fallback = 0 })
	}
}

func (p *pass) clearUnplaced(u *state.Unit) {
	if u.Progress.Unplaced.Failed() {
		p.tx.UpdateProgress(u, func(progress *state.Progress) { progress.Unplaced = state.PlacementFailure{} })
	}
}

// keepFinished takes a suspension's stop back from the pods that ended by themselves before it reached them,
// so that they count as finished, and resuming does not run them again.
func (p *pass) keepFinished() {
	for _, u := range p.units {
		if u.Pod.Ended() && u.Pod.Stop == transition.StopSuspend && endedForGood(u) {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.Stop = "" })
		}
	}
}

// suspendRuns stops a job's runs, which start again when it is resumed. A cron job's keep the pods that they have, but get
// no more, since their instants are long past by then.
func (p *pass) suspendRuns(open []*state.Unit) {
	for _, u := range open {
		switch {
		case p.w.Kind == spec.Job:
			transition.StopPod(p.tx, u, transition.StopSuspend)
			p.clearUnplaced(u)
		case !u.Pod.Live():
			cutShort(p.tx, u, transition.StopSuspend, "its schedule was suspended while it waited for a pod")
		}
	}
}

// stoppedBySuspension reports whether that is how a unit's pod has ended.
func stoppedBySuspension(u *state.Unit) bool {
	return u.Pod.Ended() && u.Pod.Stop == transition.StopSuspend && u.Pod.End.Phase == link.Stopped
}

// exitedWithZero reports whether every main container of an ended pod did.
func exitedWithZero(end *link.PodStatus) bool {
	return len(end.Containers) > 0 && !slices.ContainsFunc(end.Containers, func(c api.Container) bool {
		return c.Role == spec.Main && (c.LastExit == nil || c.LastExit.Code != 0)
	})
}
