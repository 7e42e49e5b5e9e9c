package reconcile

import (
	"slices"
	"strconv"
	"sync"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func (p *pass) ordinalKeys() []string {
	keys := make([]string, p.w.Replicas())
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

// daemonKeys are the names of the matching nodes, but for those that have drained.
func (p *pass) daemonKeys() (keys []string) {
	for name, n := range state.Nodes.All(p.tx) {
		if n.Matches(p.w.Settings.Nodes) && (!n.Draining || slices.ContainsFunc(p.tx.UnitsOn(name), delaysDrain)) {
			keys = append(keys, name)
		}
	}
	return keys
}

// delaysDrain has a node's daemons stop last.
func delaysDrain(u *state.Unit) bool { return u.Pod.Live() && u.Workload.Kind != spec.Daemon }

// keepOnePerKey keeps the units of a daemon or a stateful service, and rolls out by replacing pods inside their units.
func (p *pass) keepOnePerKey(keys []string) {
	p.removeRetired() // a keyed unit that goes may free a key that is wanted
	p.addMissingKeys(keys)
	wanted := make(map[string]bool, len(keys))
	for _, key := range keys {
		wanted[key] = true
	}
	unwanted := p.filter(func(u *state.Unit) bool { return !u.Keyed && !wanted[u.Key] })
	for _, u := range unwanted {
		if p.w.Kind == spec.Daemon && u.Pod.Live() && u.Node.Draining {
			transition.StopPod(p.tx, u, transition.StopNodeDrain)
		}
	}
	p.retire(unwanted, transition.StopScaleDown)
	p.clearEnded()
	p.start(p.units)

	// One dead machine must not hold a daemon's rollout up on all the others.
	rolling := p.filter(func(u *state.Unit) bool {
		return isReplica(u) && takesTurns(u) && (u.Home == "" || !state.Nodes.Get(p.tx, u.Home).Lost())
	})
	if p.replaceInPlace(rolling, *p.w.Settings.Rollout.MaxUnavailable) {
		p.start(p.units) // those that wait for room now wait for these pods, and say so
	}
}

func (p *pass) addMissingKeys(keys []string) {
	byKey, formerIDs := make(map[string]*state.Unit, len(p.units)), sync.OnceValue(p.formerIDs)
	for _, u := range p.units {
		byKey[u.Key] = u
	}
	for _, key := range keys {
		switch u := byKey[key]; {
		case u == nil && p.w.Kind == spec.Daemon:
			p.add(record.Unit{Key: key, Home: key})
		case u == nil:
			p.add(record.Unit{Key: key, ID: formerIDs()[key]})
		case u.Retiring != u.Keyed: // the replicas have grown back to it, or to a key that a caller chose
			p.tx.UpdateUnit(u, func(u *record.Unit) {
				u.Retiring, u.Keyed, u.DeleteVolumes = false, false, false
				u.Expiry, u.Values = record.Expiry{}, spec.UnitValues{}
				if u.Stopped == unit.ReasonExpired {
					u.Stopped = unit.ReasonStop
				}
			})
		}
	}
}
