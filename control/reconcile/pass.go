package reconcile

import (
	"slices"
	"time"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/spec"
)

// pass is one look at one workload.
type pass struct {
	tx        *state.Tx
	minUptime time.Duration
	// w and units, which are oldest first, are kept as the transaction has them.
	w     *state.Workload
	units []*state.Unit
	wake  time.Time
	// mounting has, by the key that volumes are kept under, the units with live pods. Only a stateful workload has it.
	mounting map[string]*state.Unit
}

// run takes every step that can be taken now.
func (p *pass) run() {
	p.expireUnits()
	p.updateIdleLimits()
	p.expireClaims()
	p.settleVolumes()
	switch {
	case p.w.Deleting:
		p.retire(p.units, transition.StopDelete)
		if len(p.units) == 0 {
			p.tx.RemoveWorkload(p.w.Key)
			return
		}
	case p.w.Kind.RunsToCompletion():
		p.keepRuns()
	case p.w.Suspended:
		p.keepFinished()
		p.keepSuspended()
	default:
		p.keepFinished()
		p.keepRunning()
	}
	p.tx.ReleaseContents(p.w.Key)
}

// keepRunning looks after a service or a daemon.
func (p *pass) keepRunning() {
	p.adoptRevision()
	p.provePods()
	p.countEarlyExits()
	p.stopDrainedSharers()
	p.releaseGivenUp()
	switch {
	case p.w.Kind == spec.Daemon:
		p.keepOnePerKey(p.daemonKeys())
	case p.w.Stateful:
		p.keepOnePerKey(p.ordinalKeys())
	case p.w.Settings.Pool != nil:
		p.keepPool()
	default:
		p.keepReplicas()
	}
	p.rollKeyed()
	p.markOverdue()
}

func (p *pass) setWorkload(w *state.Workload) {
	if w != p.w {
		p.w = w
		for _, u := range p.units {
			u.Workload = w
		}
	}
}

func (p *pass) updateWorkload(change func(*record.Workload)) {
	p.setWorkload(p.tx.UpdateWorkload(p.w.Key, change))
}

func (p *pass) updatePacing(change func(*state.Pacing)) {
	pacing := p.w.Pacing
	change(&pacing)
	p.setWorkload(p.tx.SetPacing(p.w.Key, pacing))
}

// waitUntil reports whether a time has come. If it has not, the workload gets another pass then.
func (p *pass) waitUntil(at time.Time) (come bool) { return engine.WaitUntil(p.tx, at, &p.wake) }

var retryBackoff = loop.Backoff{First: time.Second, Max: time.Minute}

// waitOutBackoff is waitUntil for the end of the back-off after a number of failures, of which the last was at a time.
func (p *pass) waitOutBackoff(last time.Time, failures int) (over bool) {
	return engine.WaitOut(p.tx, last, retryBackoff.After(failures), &p.wake)
}

func (p *pass) add(fields record.Unit) *state.Unit {
	u := transition.AddUnit(p.tx, p.w, fields)
	p.units = append(p.units, u)
	return u
}

// retire removes units, each as soon as it has no live pod.
func (p *pass) retire(units []*state.Unit, reason string) {
	for _, u := range units {
		if !u.Retiring {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Retiring = true })
			transition.StopPod(p.tx, u, reason)
		}
	}
	p.removeRetired()
}

func (p *pass) removeRetired() {
	p.writeOffAbandoned()
	p.units = slices.DeleteFunc(p.units, func(u *state.Unit) bool {
		gone := u.Retiring && !u.Pod.Live()
		if gone {
			transition.RemoveUnit(p.tx, u)
		}
		if gone && u.DeleteVolumes && u.Keyed {
			volumeops.Discard(p.tx, u)
		}
		return gone
	})
}

func (p *pass) filter(match func(*state.Unit) bool) []*state.Unit { return filter(p.units, match) }

func filter(units []*state.Unit, match func(*state.Unit) bool) (matched []*state.Unit) {
	for _, u := range units {
		if match(u) {
			matched = append(matched, u)
		}
	}
	return matched
}

func count(units []*state.Unit, match func(*state.Unit) bool) (n int) {
	for _, u := range units {
		if match(u) {
			n++
		}
	}
	return n
}
