package reconcile

import (
	"github.com/zero/zero/control/state"
)

// health orders units by how much is lost with them.
type health int

const (
	absent    health = iota // no pod that is meant to run
	broken                  // never ready, or stuck
	unready                 // was ready, and may be again
	unheard                 // its node has been away for a moment, so it may well be serving
	available               // ready, on a connected node
)

func (p *pass) health(u *state.Unit) health {
	switch pod := u.Pod; {
	case !pod.Wanted():
		return absent
	case p.node(u).Lost && p.node(u).Unbalanced:
		return unready
	case !p.node(u).Connected:
		return unheard
	case pod.Status.Ready:
		return available
	case pod.Status.Stuck || !pod.WasReady && !pod.Resumed:
		return broken
	}
	return unready
}

// replaceable picks, among units, the outdated ones whose pods may stop now.
//
// Broken pods always may. Others take turns, and a turn comes back only when a new pod is ready:
// so a moment's unreadiness during a stalled rollout does not cost every pod of the good revision.
func (p *pass) replaceable(units []*state.Unit, wanted int) []*state.Unit {
	return p.replaceableWithin(units, wanted, *p.w.Settings.Rollout.MaxUnavailable)
}

func (p *pass) replaceableWithin(units []*state.Unit, wanted, unavailable int) (chosen []*state.Unit) {
	var outdated []*state.Unit
	ready, updated, cramped := 0, 0, false
	for _, u := range units {
		isOutdated := p.stale(u) && u.Pod.Wanted()
		if isOutdated {
			outdated = append(outdated, u)
		}
		if p.health(u) == available {
			ready++
			if !isOutdated {
				updated++
			}
		}
		cramped = cramped || u.Unplaced != nil && !u.Unplaced.Passing && !u.Unplaced.Hopeless
	}
	if updated >= wanted {
		return outdated
	}
	floor := max(0, wanted-unavailable)
	turns := len(outdated) + updated - floor
	for _, u := range p.leastNeeded(outdated) {
		switch health := p.health(u); {
		case health == broken:
		case health == unready && (turns > 0 || cramped && !p.node(u).Lost):
		case health == available && turns > 0 && ready > floor:
			ready--
		default:
			continue
		}
		turns--
		chosen = append(chosen, u)
	}
	return chosen
}
