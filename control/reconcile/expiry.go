package reconcile

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// expireUnits stops or deletes the units whose time to live has passed, with no wait for those that are busy.
func (p *pass) expireUnits() {
	for _, u := range p.units {
		if u.Expiry.At.IsZero() || !p.waitUntil(u.Expiry.At) {
			continue
		}
		switch {
		case u.Retiring:
		case u.Expiry.Action == api.ExpiryDeletes:
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Retiring, u.DeleteVolumes = true, true })
		case u.Stopped != unit.ReasonExpired:
			p.tx.UpdateUnit(u, func(u *record.Unit) { u.Stopped, u.Interrupted = unit.ReasonExpired, false })
			p.tx.UpdateProgress(u, func(progress *state.Progress) { progress.Unplaced = state.PlacementFailure{} })
		}
		transition.Drain(p.tx, u, unit.ReasonExpired, new(0))
	}
}
