package reconcile

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
)

// updateIdleLimits passes a changed stop_after_idle_seconds on to the pods.
func (p *pass) updateIdleLimits() {
	for _, u := range p.units {
		if idle := p.idleSeconds(u); u.Pod.Live() && u.Pod.IdleSeconds != idle {
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.IdleSeconds = idle })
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
