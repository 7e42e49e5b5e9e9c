package reconcile

import (
	"cmp"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// acknowledgeAfter is how many stored events a node may go on repeating. Any other word to the pod acknowledges them too.
const acknowledgeAfter = 8

// observeLife takes in the contract's part of a pod's new status, before the rest.
func observeLife(s *state.State, u *state.Unit, status link.PodStatus, now time.Time) {
	pod, life := u.Pod, status.Life
	if status.Phase == "" {
		return
	}
	if pod.Busy != life.Busy {
		pod.Busy = life.Busy
		s.StoreUnit(u)
	}
	allocate.Observe(s, u, life, now)
	foundReady := pod.Lost && status.Ready
	for _, event := range life.Events {
		if event.Number <= pod.Noted {
			continue
		}
		pod.Noted, foundReady = event.Number, foundReady && event.Type != unit.EventReady
		s.StoreUnit(u)
		switch {
		case event.Type == unit.EventReleased:
			if u.Allocation != nil && u.Allocation.Generation == event.Data.Generation {
				allocate.End(s, u, event.Data.Reason, event.Time)
			}
		case toldByNodes[event.Type]:
			s.Emit(u, event.Type, event.Data, event.Time)
		}
	}
	if pod.Lost {
		pod.Lost = false
		s.StoreUnit(u)
	}
	if foundReady {
		s.Emit(u, unit.EventReady, unit.EventData{}, now)
	}
	if len(life.Events) >= acknowledgeAfter {
		s.TellNode(u)
	}
	if pod.Stop == "" && u.Run == nil && (life.Draining == unit.ReasonIdle || life.Draining == unit.ReasonShutdown) {
		stoppedItself(s, u, life)
	}
	if status.Phase.Ended() {
		allocate.End(s, u, unit.ReasonStop, now)
	}
}

var toldByNodes = map[unit.EventType]bool{
	unit.EventStarted: true, unit.EventReady: true, unit.EventUnready: true, unit.EventAcceptingChanged: true,
	unit.EventBusy: true, unit.EventIdle: true, unit.EventDraining: true, unit.EventExited: true, unit.EventOOMKilled: true,
}

// stoppedItself decides what becomes of a unit whose pod has chosen to end.
func stoppedItself(s *state.State, u *state.Unit, life link.Life) {
	switch w := u.Workload; {
	case w.Kind != spec.Service || life.Wakes < u.Pod.Wakes: // a start has come since, and wins: a new pod follows
	case u.Keyed || w.Stateful || life.Draining == unit.ReasonIdle:
		u.Stopped = life.Draining
	default:
		u.Retiring = true
	}
	s.StopPod(u, life.Draining)
	s.Touch(u.Workload)
}

func isOpenLife(life link.Life) bool { return !life.Refusing && life.Draining == "" }

// onlyLife reports whether two statuses differ in nothing that a rollout, a placement or an endpoint goes by.
func onlyLife(a, b *link.PodStatus) bool {
	return isOpenLife(a.Life) && isOpenLife(b.Life) && a.Ready && b.Ready && a.Phase == b.Phase && a.Revision == b.Revision &&
		a.Address == b.Address && a.Stuck == b.Stuck
}

// tellLost adds an event for each live pod of a node that has gone silent, once.
func tellLost(s *state.State, n *state.Node, now time.Time) {
	for _, u := range n.Units {
		if u.Pod.Live() && !u.Pod.Lost {
			u.Pod.Lost = true
			s.StoreUnit(u)
			s.Emit(u, unit.EventLost, unit.EventData{Node: n.Name}, now)
		}
	}
}

// tendLives passes changed settings on to pods, and retires those whose node has not answered a claim.
func (p *pass) tendLives() {
	for _, u := range p.w.Units {
		if !u.Pod.Live() {
			continue
		}
		if idle := p.idleSeconds(u); u.Pod.IdleSeconds != idle {
			u.Pod.IdleSeconds = idle
			p.s.SaveUnit(u)
		}
		if a := u.Allocation; a != nil && !a.Confirmed && !a.AnswerBy.IsZero() && p.reached(a.AnswerBy) {
			u.Retiring = u.Retiring || !p.w.Stateful && u.Stopped == ""
			p.s.StopPod(u, allocate.ReasonUnanswered)
			allocate.End(p.s, u, allocate.ReasonUnanswered, p.Now)
			p.s.TellNode(u)
		}
	}
}

// idleSeconds leaves a pool's units out: they are idle in order to be ready.
func (p *pass) idleSeconds(u *state.Unit) int {
	if p.w.Settings.Pool != nil && !u.Keyed {
		return 0
	}
	return p.w.Settings.StopAfterIdleSeconds
}

// rollKeyed replaces the stale pods of keyed units, in place.
func (p *pass) rollKeyed() {
	rolling := p.units(func(u *state.Unit) bool { return u.Keyed && !u.Retiring && isRolling(u) })
	for _, u := range p.replaceableWithin(rolling, len(rolling), max(1, *p.w.Settings.Rollout.MaxUnavailable)) {
		p.s.StopPod(u, p.whyStale(u))
	}
}

// isRolling leaves out the units that take no turn of a rollout: stopped ones, and protected ones that are draining.
func isRolling(u *state.Unit) bool { return u.Stopped == "" && (!u.Protected() || u.Pod.Wanted()) }

func compareProtected(a, b *state.Unit) int {
	rank := func(u *state.Unit) int {
		if u.Protected() {
			return 1
		}
		return 0
	}
	return cmp.Compare(rank(a), rank(b))
}
