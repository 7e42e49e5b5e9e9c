package reconcile

import (
	"cmp"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// isStale reports whether a unit is to make way, at the pace of a rollout: its pod or its next is outdated, or must leave its node.
func isStale(u *state.Unit) bool { return u.Outdated() || u.Fallback != 0 || isDisplaced(u) }

// isDisplaced reports whether a unit's pod has to make way for one on another node.
func isDisplaced(u *state.Unit) bool {
	if !u.Pod.Live() || u.Workload.Kind == spec.Daemon || u.Stopped != "" {
		return false
	}
	return u.Node.Draining || isGivenUp(u)
}

// isGivenUp reports whether a unit's pod is on a node that has long been silent, and has nothing there to wait for.
func isGivenUp(u *state.Unit) bool {
	return u.Pod.Live() && u.Node.Abandoned() && !u.Workload.Stateful && !u.Keyed && !u.Content().Shares
}

// takesTurns leaves out the units that a rollout does not wait for: stopped ones, and protected ones that are draining.
func takesTurns(u *state.Unit) bool { return u.Stopped == "" && (!u.Protected() || u.Pod.Wanted()) }

func whyStale(u *state.Unit) string {
	switch {
	case !u.Outdated() && u.Node.Draining:
		return transition.StopNodeDrain
	case !u.Outdated():
		return transition.StopReplaced
	case u.Pod.Revision == u.Workload.Target():
		return transition.StopRestart
	}
	return transition.StopRollout
}

// health orders units by how much is lost with them.
type health int

const (
	absent    health = iota // no pod that is meant to run
	broken                  // it has never served
	onTrial                 // it is ready, and yet to be proven
	unready                 // it has served, and may again
	unheard                 // its node has been away for a moment, so it may well be serving
	available               // it is proven and ready, on a connected node
)

func healthOf(u *state.Unit) health {
	switch ready := u.Report.Ready && u.Pod.Live() && u.Node.Connected(); {
	case !u.Pod.Wanted():
		return absent
	case !u.Node.Connected() && (!u.Node.Lost() || !u.Node.Unbalanced):
		return unheard
	case u.Pod.Unproven && ready:
		return onTrial
	case u.Pod.Unproven:
		return broken
	case ready:
		return available
	}
	return unready
}

// budget is where a rollout stands.
type budget struct {
	// stale are the units whose running pods are to be replaced.
	stale []*state.Unit
	// updated counts the available units that are not stale, available all of them, and onTrial the other ready ones.
	updated, available, onTrial int
	// floor is how many must stay available.
	floor int
}

func newBudget(units []*state.Unit, wanted, maxUnavailable int) budget {
	b := budget{floor: max(0, wanted-maxUnavailable)}
	for _, u := range units {
		stale := isStale(u) && u.Pod.Wanted()
		if stale {
			b.stale = append(b.stale, u)
		}
		switch healthOf(u) {
		case onTrial:
			b.onTrial++
		case available:
			b.available++
			if !stale {
				b.updated++
			}
		}
	}
	return b
}

// replaceable picks, among units, the stale ones whose pods may stop now.
//
// A pod that has served stops only on a turn, and a turn comes back only when a new pod is proven. So neither
// a moment's unreadiness nor a crash during a stalled rollout costs the pods of the good revision.
func replaceable(units []*state.Unit, wanted, maxUnavailable int) (chosen []*state.Unit) {
	b := newBudget(units, wanted, maxUnavailable)
	if b.updated >= wanted {
		return b.stale
	}
	turns := count(b.stale, func(u *state.Unit) bool { return !u.Pod.Unproven }) + b.updated - b.floor
	for _, u := range leastNeededFirst(b.stale) {
		switch health := healthOf(u); {
		case health == broken:
		case health == onTrial && b.available+b.onTrial > b.floor:
			b.onTrial--
		case health == unready && turns > 0:
			turns--
		case health == available && turns > 0 && b.available > b.floor:
			turns--
			b.available--
		default:
			continue
		}
		chosen = append(chosen, u)
	}
	return chosen
}

// replaceInPlace stops the pods whose turn it is, of units that keep their keys. It reports whether there were any.
func (p *pass) replaceInPlace(units []*state.Unit, maxUnavailable int) bool {
	chosen := replaceable(units, len(units), maxUnavailable)
	for _, u := range chosen {
		reason := whyStale(u)
		p.tx.UpdateUnit(u, func(r *record.Unit) {
			r.Pod.Stop, r.Interrupted = reason, r.Interrupted || reason == transition.StopRollout
		})
	}
	return len(chosen) > 0
}

// rollKeyed replaces the stale pods of keyed units. One that has finished holds the others up only if the rollout made it fail.
func (p *pass) rollKeyed() {
	p.replaceInPlace(p.filter(func(u *state.Unit) bool {
		return u.Keyed && !u.Retiring && takesTurns(u) && (!Finished(u) || u.Interrupted && u.Pod.End.Phase == link.Failed)
	}), max(1, *p.w.Settings.Rollout.MaxUnavailable))
}

// leastNeededFirst sorts units so that the first should go first: the unprotected, the least healthy, then those
// in the most crowded zone or node, or if packed on the emptiest node, then the newest.
func leastNeededFirst(units []*state.Unit) []*state.Unit {
	type place struct {
		domain state.Domain
		node   string
	}
	crowd, rank := map[place]int{}, make(map[*state.Unit]int, len(units))
	for _, u := range units {
		if healthOf(u) != available || u.Workload.Settings.Placement == spec.Packed {
			continue
		}
		at := place{node: u.Node.Name}
		if spread := u.Workload.Settings.Spread; len(spread) > 0 {
			at = place{domain: u.Node.Domain(spread)}
		}
		crowd[at]++
		rank[u] = crowd[at]
	}
	protection := func(u *state.Unit) int {
		if u.Protected() {
			return 1
		}
		return 0
	}
	emptiest := func(a, b *state.Unit) int {
		if a.Workload.Settings.Placement != spec.Packed || a.Node == nil || b.Node == nil {
			return 0
		}
		return state.FullestFirst(b.Node, a.Node)
	}
	slices.SortFunc(units, func(a, b *state.Unit) int {
		return cmp.Or(cmp.Compare(protection(a), protection(b)), cmp.Compare(healthOf(a), healthOf(b)), cmp.Compare(rank[b], rank[a]),
			emptiest(a, b), cmp.Compare(b.Order, a.Order))
	})
	return units
}
