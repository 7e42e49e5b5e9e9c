package reconcile

import (
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
)

// isReplica reports whether a unit counts toward a service's replicas or a daemon's nodes.
func isReplica(u *state.Unit) bool { return !u.Retiring && !u.Keyed }

func isCurrentReplica(u *state.Unit) bool { return isReplica(u) && !isStale(u) }

// keepReplicas keeps interchangeable units, and rolls out by making new ones.
func (p *pass) keepReplicas() {
	replicas, rollout := p.w.Replicas(), p.w.Settings.Rollout
	p.clearEnded()
	if current := p.filter(isCurrentReplica); len(current) > replicas {
		p.retire(leastNeededFirst(current)[:len(current)-replicas], transition.StopScaleDown)
	}
	p.grow(replicas)

	kept := p.filter(isReplica)
	rolling := filter(kept, takesTurns)
	sittingOut := len(kept) - len(rolling)
	stale := replaceable(rolling, max(0, replicas-sittingOut), *rollout.MaxUnavailable)
	if len(stale) == 0 {
		return
	}
	beyondSurge := len(kept) - replicas - *rollout.MaxSurge
	for i, u := range stale {
		if i < beyondSurge || replicas == 0 { // nothing takes its place
			transition.StopPod(p.tx, u, transition.StopScaleDown)
		}
	}
	p.replace(stale)
	p.grow(replicas)
}

// replace retires stale units, so that new ones take their places.
func (p *pass) replace(units []*state.Unit) {
	for _, u := range units {
		if u.Pod.Wanted() {
			transition.StopPod(p.tx, u, whyStale(u))
		}
	}
	p.retire(units, transition.StopRollout)
}

// countsTowardSurge has a replaced pod count until it has stopped, unless it is protected or its node will not say when it has.
func countsTowardSurge(u *state.Unit) bool {
	if isReplica(u) {
		return !u.Pod.Live() || !u.Node.Abandoned()
	}
	return !u.Keyed && u.Pod.Stop != transition.StopScaleDown && !u.Protected() && !u.Node.Lost()
}

// grow adds the units that are missing, as far as the surge allows.
func (p *pass) grow(replicas int) {
	room := replicas + *p.w.Settings.Rollout.MaxSurge - count(p.units, countsTowardSurge)
	if room < 0 { // units that have waited for a node must not break the limit when they get one
		waiting := p.filter(func(u *state.Unit) bool { return u.Pod == nil && !u.Keyed && u.Stopped == "" })
		p.retire(waiting[max(0, len(waiting)+room):], transition.StopScaleDown)
	}
	p.addGenerated(min(replicas-count(p.units, isCurrentReplica), room), 0)
	p.start(p.units)
}
