package reconcile

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const generatedKeyLength = 5

// keepReplicas keeps interchangeable units, and rolls out by making new ones.
func (p *pass) keepReplicas() {
	replicas := *p.w.Settings.Replicas
	p.tend()
	if current := p.units(p.isCurrent); len(current) > replicas {
		p.retire(p.leastNeeded(current)[:len(current)-replicas], stopScaleDown)
	}
	p.grow(replicas)
	rolling := p.units(func(u *state.Unit) bool { return isKept(u) && isRolling(u) })
	if outdated := p.replaceable(rolling, max(0, replicas-len(p.units(isKept))+len(rolling))); len(outdated) > 0 {
		excess := len(p.units(isKept)) - replicas - *p.w.Settings.Rollout.MaxSurge
		for i, u := range outdated {
			if i < excess || replicas == 0 {
				p.s.StopPod(u, stopScaleDown)
			}
			p.s.StopPod(u, p.whyStale(u))
		}
		p.retire(outdated, stopRollout)
		p.grow(replicas)
	}
	p.watchStarts()
}

func isKept(u *state.Unit) bool { return !u.Retiring && !u.Keyed }

func (p *pass) isCurrent(u *state.Unit) bool { return isKept(u) && !p.stale(u) }

// grow adds the units that are missing, as far as the surge allows. A replaced pod counts until it has stopped, unless it is protected.
func (p *pass) grow(replicas int) {
	counted := p.units(func(u *state.Unit) bool {
		if isKept(u) {
			return !u.Pod.Live() || !p.node(u).Abandoned
		}
		return !u.Keyed && u.Pod.Stop != stopScaleDown && !u.Protected() && !p.node(u).Lost
	})
	room := replicas + *p.w.Settings.Rollout.MaxSurge - len(counted)
	if room < 0 { // units that have waited for a node must not break the limit when they get one
		waiting := p.units(func(u *state.Unit) bool { return u.Pod == nil && isMember(u) })
		p.retire(waiting[max(0, len(waiting)+room):], stopScaleDown)
	}
	for range min(replicas-len(p.units(p.isCurrent)), room) {
		p.addGenerated(&state.Unit{})
	}
	p.start(p.w.Units)
}

// addGenerated adds a unit under a key that no other has.
func (p *pass) addGenerated(u *state.Unit) {
	for u.Key == "" || p.w.HasUnit(u.Key) {
		u.Key = p.NewID()[:generatedKeyLength]
	}
	p.s.AddUnit(p.w, u, p.Moment)
}

func (p *pass) ordinalKeys() []string {
	keys := make([]string, *p.w.Settings.Replicas)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

// daemonKeys are the names of the matching nodes, but for those that have drained.
func (p *pass) daemonKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.s.Nodes)), func(name string) bool {
		return !p.s.Nodes[name].Matches(p.w.Settings.Nodes) || drained(p.s.Nodes[name])
	})
}

// keepOnePerKey keeps the units of a daemon or a stateful service, and rolls out by replacing pods inside their units.
func (p *pass) keepOnePerKey(keys []string) {
	unwanted, formerID := make(map[string]*state.Unit, len(p.w.Units)), sync.OnceValue(p.formerIDs)
	for _, u := range p.w.Units {
		unwanted[u.Key] = u
	}
	for _, key := range keys {
		switch u := unwanted[key]; {
		case u == nil && p.w.Kind == spec.Daemon:
			p.s.AddUnit(p.w, &state.Unit{Key: key, Home: key}, p.Moment)
		case u == nil:
			p.s.AddUnit(p.w, &state.Unit{Key: key, ID: formerID()[key]}, p.Moment)
		case u.Retiring && !u.Keyed, u.Keyed && !u.Retiring: // the replicas have grown to a key that a caller chose
			u.Retiring, u.Keyed = false, false
			p.s.SaveUnit(u)
		}
		delete(unwanted, key)
	}
	maps.DeleteFunc(unwanted, func(_ string, u *state.Unit) bool { return u.Keyed })
	for _, u := range unwanted {
		if u.Pod.Live() && p.node(u).Draining {
			p.s.StopPod(u, stopNodeDrain)
		}
	}
	p.retire(slices.Collect(maps.Values(unwanted)), stopScaleDown)
	p.tend()
	p.start(p.w.Units)
	// One dead machine must not hold a daemon's rollout up on all the others.
	rolling := p.units(func(u *state.Unit) bool {
		return isKept(u) && isRolling(u) && (u.Home == "" || !p.s.Nodes[u.Home].Lost)
	})
	if outdated := p.replaceable(rolling, len(rolling)); len(outdated) > 0 {
		for _, u := range outdated {
			p.s.StopPod(u, p.whyStale(u))
		}
		p.start(p.w.Units)
	}
	p.watchStarts()
}

func (p *pass) whyStale(u *state.Unit) string {
	switch {
	case p.node(u).Draining && !u.Outdated():
		return stopNodeDrain
	case !u.Outdated():
		return stopReplaced
	case u.Pod.Revision == u.Workload.Revision:
		return stopRestart
	}
	return stopRollout
}

// tend clears ended pods away for their successors, and moves running pods to a revision that needs no new pod.
func (p *pass) tend() {
	p.sweep()
	p.resume()
	for _, u := range p.w.Units {
		switch pod := u.Pod; {
		case pod == nil && u.Fallback != 0 && u.Fallback != p.w.Proven:
			u.Fallback = 0
			p.s.SaveUnit(u)
		case pod == nil:
		case pod.Wanted() && pod.Revision != p.w.Revision && p.w.Current().Adopts(u.Content()):
			pod.Revision = p.w.Revision
			p.s.SaveUnit(u)
		case pod.Live():
		case pod.Stop != "" || u.Outdated() || u.Stopped != "":
			u.Losses = 0
			p.s.Withdraw(u)
		case Replaces(u) && p.backedOff(pod, u.Losses):
			u.Losses++
			p.s.Withdraw(u)
		}
	}
}

// Replaces reports whether a service's or daemon's unit gets a new pod for the one that has ended.
func Replaces(u *state.Unit) bool {
	return u.Pod.End.Phase == link.Stopped || u.Workload.Settings.Pool != nil && !u.Keyed || u.Content().Pod.Restart == spec.RestartAlways
}

// StallsAt is when a pod that stays unready makes its workload count as stalled.
func StallsAt(u *state.Unit) time.Time {
	return u.Pod.UnreadySince.Add(time.Duration(u.Workload.Settings.Rollout.StallSeconds) * time.Second)
}

// watchStarts wakes the workload when its status would turn to stalled, so that those who wait on it hear.
func (p *pass) watchStarts() {
	for _, u := range p.w.Units {
		if u.Pod.Wanted() && !u.Pod.Status.Ready {
			p.reached(StallsAt(u))
		}
	}
}

// leastNeeded sorts units so that the first should go first: the unprotected, the least healthy, then those
// in the most crowded zone or node, then the newest.
func (p *pass) leastNeeded(units []*state.Unit) []*state.Unit {
	crowd, rank := map[string]int{}, make(map[*state.Unit]int, len(units))
	for _, u := range units {
		if p.health(u) == available {
			domain := p.domain(p.node(u))
			crowd[domain]++
			rank[u] = crowd[domain]
		}
	}
	slices.SortFunc(units, func(a, b *state.Unit) int {
		return cmp.Or(compareProtected(a, b), cmp.Compare(p.health(a), p.health(b)), cmp.Compare(rank[b], rank[a]),
			cmp.Compare(b.Order, a.Order))
	})
	return units
}

func (p *pass) domain(n *state.Node) string {
	if len(p.w.Settings.Spread) == 0 {
		return n.Name
	}
	domain := n.Domain(p.w.Settings.Spread)
	return domain.Region + "/" + domain.Zone
}
