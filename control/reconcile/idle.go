package reconcile

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// updateIdleLimits passes a changed stop_after_idle_seconds or idle_when on to the pods.
func (p *pass) updateIdleLimits() {
	for _, u := range p.units {
		idle, unused := p.idleSeconds(u), p.idlesWhenUnused(u)
		if u.Pod.Live() && (u.Pod.IdleSeconds != idle || u.Pod.IdleWhenUnused != unused) {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.IdleSeconds, u.Pod.IdleWhenUnused = idle, unused })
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

func (p *pass) idlesWhenUnused(u *state.Unit) bool {
	return p.w.Settings.IdleWhen == spec.IdleWhenUnused && p.idleSeconds(u) > 0
}
