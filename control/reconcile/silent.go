package reconcile

import (
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// writeOffAbandoned ends the retiring pods of nodes that will not say when they have.
// Should such a node return, it stops what it is not assigned.
func (p *pass) writeOffAbandoned() {
	for _, u := range p.units {
		if u.Retiring && !p.w.Stateful && !u.Keyed && u.Pod.Live() && u.Node.Abandoned() && !p.mayStillWork(u) {
			allocate.End(p.tx, u, unit.ReasonStop, p.tx.Now)
			transition.EndPod(p.tx, u, link.PodStatus{Pod: u.Pod.ID, Phase: link.Stopped})
		}
	}
}

// mayStillWork reports whether a unit of a silent node is protected, and has time left to drain.
// Its players may never have noticed the silence.
func (p *pass) mayStillWork(u *state.Unit) bool {
	return u.Protected() && !p.w.Deleting && !p.waitUntil(u.Node.Session.SilentSince.Add(time.Duration(u.DrainSeconds())*time.Second))
}

// expireClaims replaces the pods whose nodes have not answered a claim in time.
func (p *pass) expireClaims() {
	for _, u := range p.units {
		if deadline := u.Progress.ClaimDeadline; !u.Pod.Live() || u.Progress.ClaimConfirmed || deadline.IsZero() || !p.waitUntil(deadline) {
			continue
		}
		p.tx.UpdateUnit(u, func(u *record.Unit) { u.Retiring = u.Retiring || !p.w.Stateful && u.Stopped == "" })
		transition.StopPod(p.tx, u, allocate.ReasonUnanswered)
		allocate.End(p.tx, u, allocate.ReasonUnanswered, p.tx.Now)
	}
}
