package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// displaced reports whether a unit's pod has to make way for one on another node.
func (p *pass) displaced(u *state.Unit) bool {
	if !u.Pod.Live() || p.w.Kind == spec.Daemon || u.Stopped != "" {
		return false
	}
	return p.node(u).Draining || p.node(u).Abandoned && !p.w.Stateful && !u.Keyed
}

// stale reports whether a unit's pod is to be replaced, at the pace of a rollout.
func (p *pass) stale(u *state.Unit) bool { return u.Outdated() || p.displaced(u) }

// drained reports whether a node's daemons are all that is left to stop.
func drained(n *state.Node) bool {
	if !n.Draining {
		return false
	}
	for _, u := range n.Units {
		if u.Pod.Live() && u.Workload.Kind != spec.Daemon {
			return false
		}
	}
	return true
}

// abandon ends the retiring pods of nodes that will not say when they have. Should such a node return, it stops what it is not assigned.
func (p *pass) abandon() {
	for _, u := range p.w.Units {
		if u.Retiring && !p.w.Stateful && !u.Keyed && u.Pod.Live() && p.node(u).Abandoned && !p.mayStillWork(u) {
			allocate.End(p.s, u, unit.ReasonStop, p.Now)
			p.s.EndPod(u, link.PodStatus{Pod: u.Pod.ID, Phase: link.Stopped}, p.Now)
		}
	}
}

// mayStillWork reports whether a unit of a silent node is protected, and has time left to drain.
// Its players may never have noticed the silence.
func (p *pass) mayStillWork(u *state.Unit) bool {
	return u.Protected() && !p.w.Deleting && !p.reached(p.node(u).SilentSince.Add(time.Duration(u.DrainSeconds())*time.Second))
}

// Forget removes a node, and frees its units to run elsewhere.
func Forget(s *state.State, n *state.Node, at state.Moment) error {
	if n.Connected && n.Reserved.Pods > 0 {
		return api.Errorf(api.Conflict, "the node %s is connected and still has pods; run `zero node drain %[1]s` first", n.Name)
	}
	volumes := s.VolumesOn(n.Name)
	if i := slices.IndexFunc(volumes, func(v *state.Volume) bool { return !v.Missing }); i >= 0 && n.Connected {
		return api.Errorf(api.Conflict,
			"the node %s is connected and still has volumes, such as %s in the namespace %s; move or delete them first",
			n.Name, volumes[i].Name, volumes[i].Namespace)
	}
	s.TouchNode(n)
	for _, u := range slices.Collect(maps.Values(n.Units)) {
		if u.Pod.Live() {
			allocate.End(s, u, unit.ReasonStop, at.Now)
			s.EndPod(u, link.PodStatus{
				Pod: u.Pod.ID, Phase: link.Stopped, ExitCode: new(api.ExitUnknown),
				Reason: fmt.Sprintf("its node %s was forgotten", n.Name),
			}, at.Now)
		}
		if u.Run != nil && isOpen(u) {
			(&pass{s: s, w: u.Workload, Moment: at}).advance(u)
		}
		s.Withdraw(u)
	}
	s.ForgetVolumes(n, at.Now)
	s.RemoveNode(n)
	return nil
}
