// Package reconcile decides which units and pods should exist. It changes a state
// and does nothing else: the time and new ids are passed in.
package reconcile

import (
	"cmp"
	"time"

	"github.com/zero/zero/control/place"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// The reasons for which a pod is stopped.
const (
	stopRollout   = "rollout"
	stopScaleDown = "scale_down"
	stopRestart   = "restart"
	stopDelete    = "delete"
	stopTimeout   = "timeout"
	stopReplaced  = "replaced"
	stopCancelled = "cancelled"
	stopNodeDrain = "node_drain"
)

// pass is one look at one workload.
type pass struct {
	s *state.State
	w *state.Workload
	state.Moment
	wake time.Time
	// holders has, by the key that volumes are kept under, the units with live pods. Only a stateful workload has it.
	holders map[string]*state.Unit
	// surplus is set when a pool is found to have too many spare units.
	surplus bool
}

// Workload takes every step that can be taken now. Unless something touches the workload
// first, it should be called again at the time that it returns, if that is not zero.
func Workload(s *state.State, w *state.Workload, at state.Moment) (wake time.Time) {
	p := &pass{s: s, w: w, Moment: at}
	p.tendLives()
	p.tendVolumes()
	switch {
	case w.Deleting:
		p.retire(w.Units, stopDelete)
		if len(w.Units) == 0 {
			s.RemoveWorkload(w)
		}
	case w.Kind.RunsToCompletion():
		p.runs()
	case w.Kind == spec.Daemon:
		p.keepOnePerKey(p.daemonKeys())
	case w.Stateful:
		p.keepOnePerKey(p.ordinalKeys())
	case w.Settings.Pool != nil:
		p.keepPool()
	default:
		p.keepReplicas()
	}
	if w.Kind == spec.Service && !w.Deleting {
		p.rollKeyed()
	}
	if w.Settings.Pool == nil && w.Proven != 0 {
		w.Proven = 0
		s.SaveWorkload(w)
	}
	w.ReleaseContents()
	return p.wake
}

// reached reports whether a time has come, and asks to be woken then if it has not.
func (p *pass) reached(at time.Time) bool {
	if !p.Now.Before(at) {
		return true
	}
	if p.wake.IsZero() || at.Before(p.wake) {
		p.wake = at
	}
	return false
}

// backedOff reports whether an ended pod's successor has waited long enough: 1 s after one failure, doubling to 60 s.
func (p *pass) backedOff(pod *state.Pod, failures int) bool {
	clockWentBack := p.Now.Before(pod.EndedAt)
	return failures == 0 || clockWentBack || p.reached(pod.EndedAt.Add(min(time.Second<<min(failures-1, 6), time.Minute)))
}

// retire removes units, each as soon as it has no live pod.
func (p *pass) retire(units []*state.Unit, reason string) {
	for _, u := range units {
		if !u.Retiring {
			u.Retiring = true
			p.s.SaveUnit(u)
			p.s.StopPod(u, reason)
		}
	}
	p.sweep()
}

func (p *pass) sweep() {
	p.abandon()
	p.s.RemoveUnits(p.w, func(u *state.Unit) bool { return u.Retiring })
}

// start gives a pod to each of the units that has none, where a node has room.
func (p *pass) start(units []*state.Unit) {
	var placer *place.Placer
	for _, u := range units {
		if u.Pod != nil || u.Stopped != "" {
			continue
		}
		u.Unplaced = cmp.Or(p.awaitStray(u), p.awaitVolumes(u))
		if u.Unplaced != nil {
			p.s.AwaitRoom(p.w)
			continue
		}
		if placer == nil {
			placer = place.New(p.s, p.w)
		}
		node, refusal := placer.Choose(u)
		var leases map[string]uint16
		if refusal == nil {
			var enough bool
			leases, enough = p.s.Lease(u, node)
			if !enough {
				refusal = new(place.NoPorts(node))
			}
		}
		u.Unplaced = refusal
		if refusal != nil {
			p.s.AwaitRoom(p.w)
			continue
		}
		if u.Run != nil {
			u.Run.Attempts++
		}
		p.claimVolumes(u, node)
		p.s.Assign(u, &state.Pod{
			ID: p.NewID(), Node: node.Name, Revision: u.Revision(), Restarts: p.w.Restarts, MemoryMiB: u.Content().MemoryMiB,
			Leases:      leases,
			IdleSeconds: p.idleSeconds(u),
		}, p.Now)
	}
}

func (p *pass) units(match func(*state.Unit) bool) []*state.Unit { return unitsOf(p.w, match) }

func unitsOf(w *state.Workload, match func(*state.Unit) bool) (units []*state.Unit) {
	for _, u := range w.Units {
		if match(u) {
			units = append(units, u)
		}
	}
	return units
}

// node is where a unit's pod is.
func (p *pass) node(u *state.Unit) *state.Node { return p.s.Nodes[u.Pod.Node] }
