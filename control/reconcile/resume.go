package reconcile

import (
	"slices"

	"github.com/zero/zero/control/state"
)

// resume gives an old pod that has ended unasked a successor of its own revision, until the current
// revision has a ready pod. Otherwise a reboot would turn a stalled rollout into an outage. A pool refills instead.
func (p *pass) resume() {
	ended := p.units(func(u *state.Unit) bool {
		return (u.Keyed || p.w.Settings.Pool == nil) && u.Outdated() && !u.Pod.Live() && u.Pod.Stop == "" && u.Losses == 0 &&
			Replaces(u) && !p.w.Current().Adopts(u.Content())
	})
	if len(ended) == 0 || slices.ContainsFunc(p.w.Units, func(u *state.Unit) bool {
		return u.Pod.Wanted() && u.Pod.Revision == p.w.Revision && u.Pod.Status.Ready
	}) {
		return
	}
	for _, u := range ended {
		u.Resuming, u.Losses = u.Pod.Revision, 1
		p.s.Withdraw(u)
	}
	p.start(ended)
	for _, u := range ended {
		u.Resuming = 0
		if u.Pod != nil {
			u.Pod.Resumed = true
		}
	}
}
