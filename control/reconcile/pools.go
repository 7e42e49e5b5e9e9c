package reconcile

import (
	"slices"
	"time"

	"github.com/zero/zero/control/state"
)

// surplusLinger is how long a pool keeps more spare units than it wants. Under churn they
// are soon taken again, and stopping them would only have others started.
const surplusLinger = 2 * time.Second

func isMember(u *state.Unit) bool { return !u.Keyed && u.Stopped == "" }
func isHeld(u *state.Unit) bool   { return isMember(u) && u.Protected() }
func isSpare(u *state.Unit) bool  { return isMember(u) && !u.Retiring && !u.Protected() }

func (p *pass) isCurrentSpare(u *state.Unit) bool { return isSpare(u) && !p.isOld(u) }

// isOld is stale, for units that have no pod yet too.
func (p *pass) isOld(u *state.Unit) bool { return p.stale(u) || u.Fallback != 0 }

// Spares is how many units a pool wants that are neither allocated nor busy.
func Spares(w *state.Workload) int {
	pool := w.Settings.Pool
	held := unitsOf(w, func(u *state.Unit) bool { return isHeld(u) && (!u.Retiring || !u.Pod.Lost) })
	return max(0, min(pool.Ready, pool.Max-len(held)))
}

// keepPool keeps spare units ready, and rolls out by making new ones.
func (p *pass) keepPool() {
	p.tend()
	// First, since that frees their share of max.
	p.replace(p.units(func(u *state.Unit) bool { return isHeld(u) && !u.Retiring && p.node(u).Abandoned }))
	wanted, rollout := Spares(p.w), p.w.Settings.Rollout
	p.shed(wanted)
	if p.proven() || wanted == 0 {
		// Old units that are held hear of it now, and stop when they are done.
		held := p.units(func(u *state.Unit) bool { return isHeld(u) && !u.Retiring && p.stale(u) })
		p.replace(slices.Concat(p.replaceable(p.units(isSpare), wanted), held))
		p.fill(wanted-len(p.units(p.isCurrentSpare)), wanted, 0)
	} else {
		// A few units try the new revision, and the rest of the pool stays on the last that was ready.
		isGood := func(u *state.Unit) bool {
			return isSpare(u) && p.isOld(u) && u.Revision() <= p.w.Proven && !p.displaced(u)
		}
		p.replace(p.units(func(u *state.Unit) bool {
			return isSpare(u) && p.isOld(u) && !isGood(u) || isHeld(u) && !u.Retiring && p.displaced(u)
		}))
		floor := max(0, wanted-*rollout.MaxUnavailable)
		if good := p.units(isGood); len(good) > floor && p.lingered(floor < wanted) {
			p.replace(p.leastNeeded(good)[:len(good)-floor])
		}
		p.fill(floor-len(p.units(isGood)), wanted, p.w.Proven)
		p.fill(min(wanted, *rollout.MaxSurge+*rollout.MaxUnavailable)-len(p.units(p.isCurrentSpare)), wanted, 0)
	}
	if !p.surplus {
		p.w.SurplusSince = time.Time{}
	}
	p.w.Sized = p.w.SettingsVersion
	p.start(p.w.Units)
	p.watchStarts()
}

// proven reports whether the current revision is one to refill from, and notes when it first is.
func (p *pass) proven() bool {
	w := p.w
	if w.Proven == w.Revision {
		return true
	}
	ready := func(u *state.Unit) bool { return u.Pod.Live() && u.Pod.Status.Ready && u.Pod.Revision == w.Revision }
	if slices.ContainsFunc(w.Units, ready) || w.Proven != 0 && w.Current().Adopts(w.Contents[w.Proven]) {
		w.Proven = w.Revision
		p.s.SaveWorkload(w)
	}
	return w.Proven == w.Revision || w.Proven == 0
}

// shed retires the current spares that are too many. One without a pod never lingers, or it would be given one.
func (p *pass) shed(wanted int) {
	spares := p.units(p.isCurrentSpare)
	if len(spares) <= wanted {
		return
	}
	surplus := p.leastNeeded(spares)[:len(spares)-wanted]
	if !p.lingered(false) {
		surplus = slices.DeleteFunc(surplus, func(u *state.Unit) bool { return u.Pod.Live() })
	}
	p.retire(surplus, stopScaleDown)
}

// lingered reports whether a surplus may go: it has lasted, it comes from new settings, or its room is needed.
func (p *pass) lingered(needed bool) bool {
	p.surplus = true
	if p.w.SurplusSince.IsZero() || p.Now.Before(p.w.SurplusSince) {
		p.w.SurplusSince = p.Now
	}
	return needed || p.w.Sized != p.w.SettingsVersion || p.reached(p.w.SurplusSince.Add(surplusLinger))
}

func (p *pass) replace(units []*state.Unit) {
	for _, u := range units {
		if u.Pod != nil {
			p.s.StopPod(u, p.whyStale(u))
		}
	}
	p.retire(units, stopRollout)
}

// givenUp reports whether a live pod no longer counts toward max, since its node is silent.
func (p *pass) givenUp(u *state.Unit) bool {
	return p.node(u).Abandoned || u.Retiring && p.node(u).Lost
}

// fill adds spares, of the current revision or of a fallback, as far as max and the surge allow.
func (p *pass) fill(missing, wanted, fallback int) {
	if missing <= 0 {
		return
	}
	all, unheld, surge := 0, 0, 0
	for _, u := range p.units(func(u *state.Unit) bool {
		return isMember(u) && (!u.Pod.Live() || !p.givenUp(u))
	}) {
		all++
		if isSpare(u) || !u.Protected() && p.isOld(u) {
			unheld++
		}
		if p.isOld(u) || fallback != 0 {
			surge = *p.w.Settings.Rollout.MaxSurge
		}
	}
	for range min(missing, p.w.Settings.Pool.Max+surge-all, wanted+surge-unheld) {
		p.addGenerated(&state.Unit{Fallback: fallback})
	}
}
