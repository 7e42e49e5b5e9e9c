package autoscale

import (
	"fmt"
	"math"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	// FallAfter is how long the load must need fewer units before any goes.
	FallAfter = time.Minute
	// ClosingTime is how long an idle service's units are out of the balancers before they stop. Nodes count connections once more
	// in that time, so one that opened after their last report is not cut. A new caller is held, and brings the units back at once.
	ClosingTime = 2 * time.Second
)

// situation is all that a decision goes by.
type situation struct {
	now      time.Time
	settings *spec.Autoscale
	units    int
	timers   state.ScalingTimers
	// demand is the sum of what nodes report. unheard names a node that may see more, if there is one.
	demand  link.Demand
	unheard string
	// protected is how many units there must be so that none that is allocated or busy stops.
	protected int
	// unproven means that the current revision, or one of the units, has yet to be seen ready.
	unproven bool
}

type decision struct {
	units  int
	timers state.ScalingTimers
	reason string
	// review is when to decide again though nothing changes, or zero.
	review time.Time
}

// decide raises the number of units at once, and lowers it only after every node has long reported less.
func decide(s situation) decision {
	a := s.settings
	needed, why := s.needed()
	// With no caller held, a load is either a late report or that of keyed units, which are left to serve one unit's share.
	if s.units == 0 && !s.demand.Held && needed == 1 {
		return decision{reason: "asleep until a request or a connection comes"}
	}
	d := decision{units: max(s.units, needed), reason: why}
	if s.unheard != "" {
		if d.units > needed || a.Sleeps() {
			d.reason += fmt.Sprintf("; it loses no unit until the node %s reports its load, or is forgotten", s.unheard)
		}
		return d
	}
	if needed < s.units {
		d.fall(s, needed)
	}
	switch {
	case !a.Sleeps() || s.demand.Active || s.demand.Waits() || s.protected > 0 || needed > 1:
	case s.unproven:
		d.reason += "; it stays awake until it has been seen ready"
	default:
		d.sleep(s)
	}
	return d
}

// needed is the number of units for the present load, and at least one.
func (s situation) needed() (units int, why string) {
	a := s.settings
	load, each := s.demand.Requests, float64(a.Requests)
	why = fmt.Sprintf("requests in flight: %.1f, and a unit is to have %d", load, a.Requests)
	if a.FollowsCPU() {
		load, each = s.demand.CPU, a.CPU
		why = fmt.Sprintf("CPU in use: %.0f%% of one unit's limit, and a unit is to use %.0f%%", 100*load, 100*each)
	}
	const roundingError = 1e-9
	units = int(math.Ceil(min(load/each, float64(a.Max+1)) - roundingError))
	switch {
	case units > a.Max:
		why += fmt.Sprintf("; it is at its max of %d", a.Max)
	case s.protected > max(units, a.Min):
		units, why = s.protected, why+"; it keeps its allocated and busy units"
	case units < a.Min:
		why += fmt.Sprintf("; its min is %d", a.Min)
	}
	return a.Clamp(max(units, 1)), why
}

// fall goes down to the most that a whole FallAfter has needed.
func (d *decision) fall(s situation, needed int) {
	since, peak := s.timers.SurplusSince, max(s.timers.SurplusPeak, needed)
	if d.waitOut(s.now, &since, FallAfter) {
		d.units, since, peak = min(peak, s.units), time.Time{}, needed
		if d.units == needed {
			return
		}
		d.waitOut(s.now, &since, FallAfter)
	}
	d.timers.SurplusSince, d.timers.SurplusPeak = since, peak
	d.reason += fmt.Sprintf("; it falls to %d at %s if that lasts", peak, clock(since.Add(FallAfter)))
}

func (d *decision) sleep(s situation) {
	idle := time.Duration(s.settings.IdleSeconds) * time.Second
	d.timers.IdleSince = s.timers.IdleSince
	if !d.waitOut(s.now, &d.timers.IdleSince, idle) {
		d.reason = "idle; it sleeps at " + clock(d.timers.IdleSince.Add(idle)) + " if that lasts"
		return
	}
	d.timers.ClosingSince, d.reason = s.timers.ClosingSince, "idle, and about to sleep"
	if d.waitOut(s.now, &d.timers.ClosingSince, ClosingTime) {
		*d = decide(situation{now: s.now, settings: s.settings})
	}
}

// waitOut starts a timer that is not running, or whose start the clock has been set back before, and reports whether it has run out.
func (d *decision) waitOut(now time.Time, since *time.Time, wait time.Duration) (over bool) {
	if since.IsZero() || now.Before(*since) {
		*since = now
	}
	if end := since.Add(wait); now.Before(end) {
		d.review = loop.Earliest(d.review, end)
		return false
	}
	return true
}

func clock(at time.Time) string { return at.UTC().Format(time.RFC3339) }
