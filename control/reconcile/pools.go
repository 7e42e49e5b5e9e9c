package reconcile

import (
	"slices"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
)

// surplusLinger is how long a pool keeps more spare units than it wants. Under churn they
// are soon taken again, and stopping them would only have others started.
const surplusLinger = 2 * time.Second

// A pool's members are its units that are neither keyed nor stopped. Each is in use, or a spare, or on its way out.

func isPoolMember(u *state.Unit) bool {
	return u.Workload.Settings.Pool != nil && !u.Keyed && u.Stopped == ""
}
func isInUse(u *state.Unit) bool { return isPoolMember(u) && u.Protected() }
func isSpare(u *state.Unit) bool { return isPoolMember(u) && !u.Retiring && !u.Protected() }

func isCurrentSpare(u *state.Unit) bool { return isSpare(u) && !isStale(u) }
func isStaleInUse(u *state.Unit) bool   { return isInUse(u) && !u.Retiring && isStale(u) }

// WantedSpares is how many of a pool's units should be neither allocated nor busy.
func WantedSpares(v state.View, w *state.Workload, units []*state.Unit) int {
	pool := w.Settings.Pool
	inUse := count(units, func(u *state.Unit) bool { return isInUse(u) && (!u.Retiring || !u.Pod.Lost) })
	wanted := max(pool.Ready, divideUp(inUse*pool.ReadyPercent, 100), pool.Min-inUse,
		sparesForRoom(w, units), sparesForCallers(v, w, units))
	return max(0, min(wanted, pool.Max-inUse))
}

// sparesForCallers is how many spares the waiting callers need. One that cannot serve them is not among those.
func sparesForCallers(v state.View, w *state.Workload, units []*state.Unit) int {
	needed := v.UnitsAwaited(w)
	if needed == 0 {
		return 0
	}
	started := slices.DeleteFunc(slices.Clone(units), func(u *state.Unit) bool { return !u.Report.Ready || !isCurrentSpare(u) })
	return needed + allocate.CountUnfit(v, w, started)
}

// hasKnownRoom reports whether a unit is a current spare that has started, and whose counts control has.
func hasKnownRoom(u *state.Unit) bool {
	return u.Report.Ready && u.Report.Lifecycle.Published != nil && isCurrentSpare(u)
}

func divideUp(a, b int) int { return (a + b - 1) / b }

func keepsRoom(w *state.Workload) bool {
	return w != nil && w.Settings.Pool != nil && w.Settings.Pool.Room != nil
}

// sizedByCounts reports whether a change of a unit's counts can change how many spares its workload wants.
func sizedByCounts(v state.View, w *state.Workload) bool {
	return keepsRoom(w) || w != nil && w.Settings.Pool != nil && v.UnitsAwaited(w) > 0
}

// sparesForRoom is how many spares make up for the room that the allocations lack.
func sparesForRoom(w *state.Workload, units []*state.Unit) int {
	// Pods set their own counts, so each is cut down to keep the sums from overflowing.
	const most = 1_000_000_000
	if !keepsRoom(w) {
		return 0
	}
	room, free, taken := w.Settings.Pool.Room, 0, 0
	perUnit := max(1, w.TargetContent().Counts.Room(room.Name))
	var partlyFull []int
	for _, u := range units {
		if !isInUse(u) {
			if left := u.ExpectedCounts().Room(room.Name); left < perUnit && hasKnownRoom(u) {
				partlyFull = append(partlyFull, left)
			}
			continue
		}
		if u.Shared() && u.Node.Session.Liveness == state.Away { // its room is not known for a moment, so nothing changes
			return count(units, isCurrentSpare)
		}
		level, _ := u.ExpectedCounts().Level(room.Name)
		taken += min(level.Count, most)
		if u.Joinable() {
			free += min(level.Capacity-level.Count, most)
		}
	}
	missing := max(room.Free, divideUp(taken*room.Percent, 100)) - free
	// The fullest count first, so that the room stays whichever spares a scale-down takes.
	slices.Sort(partlyFull)
	spares := 0
	for ; missing > 0 && spares < len(partlyFull); spares++ {
		missing -= partlyFull[spares]
	}
	return spares + divideUp(max(0, missing), perUnit)
}

// NeedsTrial reports whether a pool has units in use that wait for its current revision to be proven before they are told to drain.
func NeedsTrial(w *state.Workload, units []*state.Unit) bool {
	return w.Proven != w.Target() && slices.ContainsFunc(units, func(u *state.Unit) bool {
		return isStaleInUse(u) && u.Pod.Revision != w.Target()
	})
}

// pool is a pass over a workload that keeps spare units ready, and rolls out by making new ones.
type pool struct {
	*pass
	// wanted is how many spares it should have, and trials how many try a revision that is not proven.
	wanted, trials int
	// surplus is set when it is found to have too many.
	surplus bool
}

func (p *pass) keepPool() {
	p.clearEnded()
	// First, since that frees their share of max.
	p.replace(p.filter(func(u *state.Unit) bool { return isInUse(u) && !u.Retiring && u.Node.Abandoned() }))

	rollout := p.w.Settings.Rollout
	pool := &pool{pass: p, wanted: WantedSpares(p.tx.View, p.w, p.units)}
	pool.trials = min(pool.wanted, *rollout.MaxSurge+*rollout.MaxUnavailable)
	if NeedsTrial(p.w, p.units) {
		pool.trials = max(1, pool.trials)
	}
	pool.shed(max(pool.wanted, pool.trials))
	// Units in use hear of their replacement now, and stop when they are done.
	p.replace(p.filter(func(u *state.Unit) bool {
		return isStaleInUse(u) && (p.w.Proven == p.w.Target() || u.Pod.Revision == p.w.Target() || isDisplaced(u))
	}))
	if p.w.Fallback == 0 || p.w.Fallback == p.w.Target() {
		pool.roll()
	} else {
		pool.tryRevision()
	}

	p.updatePacing(func(pacing *state.Pacing) {
		pacing.SizedFor = p.w.SettingsVersion
		if !pool.surplus {
			pacing.SurplusSince = time.Time{}
		}
	})
	p.start(p.units)
}

// roll replaces the stale spares, and refills from the current revision.
func (p *pool) roll() {
	p.replace(replaceable(p.filter(isSpare), p.wanted, *p.w.Settings.Rollout.MaxUnavailable))
	p.fill(max(p.wanted, p.trials)-count(p.units, isCurrentSpare), 0)
}

// tryRevision has a few units try the current revision, while the rest of the pool stays on the last that was proven.
func (p *pool) tryRevision() {
	runsFallback := func(u *state.Unit) bool { return isSpare(u) && isStale(u) && u.Revision() <= p.w.Fallback }
	isFallback := func(u *state.Unit) bool { return runsFallback(u) && !isDisplaced(u) }
	floor := max(0, p.wanted-*p.w.Settings.Rollout.MaxUnavailable)
	// Spares on a draining node serve until others have taken their places, and the trials make room for those.
	moving := leastNeededFirst(p.filter(func(u *state.Unit) bool {
		return runsFallback(u) && isDisplaced(u) && !u.Pod.Unproven && u.Pod.Wanted() && !u.Node.Abandoned()
	}))
	missing := floor - count(p.units, func(u *state.Unit) bool { return isFallback(u) && healthOf(u) == available })
	moving = moving[len(moving)-min(len(moving), max(0, missing)):]
	p.replace(p.filter(func(u *state.Unit) bool {
		return isSpare(u) && isStale(u) && !isFallback(u) && !slices.Contains(moving, u)
	}))
	trials := max(0, p.trials-len(moving))
	if spares := p.filter(isCurrentSpare); len(moving) > 0 && len(spares) > trials {
		p.retire(leastNeededFirst(spares)[:len(spares)-trials], transition.StopScaleDown)
	}
	if spares := p.filter(isFallback); len(spares) > floor && p.mayShed(floor < p.wanted) {
		p.replace(leastNeededFirst(spares)[:len(spares)-floor])
	}
	p.fill(floor-count(p.units, isFallback), p.w.Fallback)
	p.fill(trials-count(p.units, isCurrentSpare), 0)
}

// shed retires the current spares beyond a number. One without a pod never lingers, or it would be given one.
func (p *pool) shed(keep int) {
	spares := p.filter(isCurrentSpare)
	if len(spares) <= keep {
		return
	}
	surplus := leastNeededFirst(spares)[:len(spares)-keep]
	if !p.mayShed(false) {
		surplus = slices.DeleteFunc(surplus, func(u *state.Unit) bool { return u.Pod.Live() })
	}
	p.retire(surplus, transition.StopScaleDown)
}

// mayShed notes a surplus, and reports whether it may go: it has lasted, it comes from new settings, or its room is needed.
func (p *pool) mayShed(needed bool) bool {
	p.surplus = true
	if since := p.w.Pacing.SurplusSince; since.IsZero() || p.tx.Now.Before(since) {
		p.updatePacing(func(pacing *state.Pacing) { pacing.SurplusSince = p.tx.Now })
	}
	return needed || p.w.Pacing.SizedFor != p.w.SettingsVersion || p.waitUntil(p.w.Pacing.SurplusSince.Add(surplusLinger))
}

// countsTowardMax leaves out a live pod that is given up, since its node is silent.
func countsTowardMax(u *state.Unit) bool {
	givenUp := u.Pod.Live() && (u.Node.Abandoned() || u.Retiring && u.Node.Lost())
	return isPoolMember(u) && !givenUp
}

// fill adds spares, of the current revision or of a fallback, as far as max and the surge allow.
func (p *pool) fill(missing, fallback int) {
	if missing <= 0 {
		return
	}
	members, surge := p.filter(countsTowardMax), 0
	if len(members) > 0 && fallback != 0 || slices.ContainsFunc(members, isStale) {
		surge = *p.w.Settings.Rollout.MaxSurge
	}
	notInUse := count(members, func(u *state.Unit) bool { return isSpare(u) || !u.Protected() && isStale(u) })
	belowMax, belowWanted := p.w.Settings.Pool.Max+surge-len(members), max(p.wanted+surge, p.trials)-notInUse
	p.addGenerated(min(missing, belowMax, belowWanted), fallback)
}
