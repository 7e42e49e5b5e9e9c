package engine

import (
	"time"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
)

// clockCheck bounds a sleep. Timers do not notice the wall clock being set, and schedules must.
const clockCheck = 10 * time.Second

// alarms holds when workloads and nodes need another look though nothing has touched them.
type alarms struct {
	workloads map[*state.Workload]time.Time
	// earliest is no later than any of those, so that a batch need not look at them all.
	earliest time.Time
	silence  time.Time
	hold     time.Time
	lastRing time.Time
}

func (a *alarms) set(w *state.Workload, at time.Time) {
	if at.IsZero() {
		delete(a.workloads, w)
		return
	}
	if a.workloads == nil {
		a.workloads = map[*state.Workload]time.Time{}
	}
	a.workloads[w], a.earliest = at, sooner(a.earliest, at)
}

// soon brings a workload's alarm near. The wait grows with the workload, so that looking at it takes a small share of the time
// however often it changes.
func (a *alarms) soon(w *state.Workload, now time.Time) {
	a.set(w, sooner(a.workloads[w], now.Add(20*time.Millisecond+time.Duration(len(w.Units))*20*time.Microsecond)))
}

// ring touches whatever has come due, or everything that has an alarm if the clock has been set.
func (a *alarms) ring(s *state.State, now time.Time, patience reconcile.Patience) {
	a.silence = reconcile.Silence(s, now, patience)
	jumped := !a.lastRing.IsZero() && (now.Round(0).Sub(a.lastRing.Round(0))-now.Sub(a.lastRing)).Abs() > time.Second
	a.lastRing = now
	if !jumped && now.Before(a.earliest) {
		return
	}
	a.earliest = time.Time{}
	for w, at := range a.workloads {
		if jumped || !now.Before(at) {
			s.Touch(w)
		} else {
			a.earliest = sooner(a.earliest, at)
		}
	}
}

func (a *alarms) arm(timer *time.Timer) {
	if next := sooner(sooner(a.earliest, a.silence), a.hold); next.IsZero() {
		timer.Stop()
	} else {
		timer.Reset(min(time.Until(next), clockCheck))
	}
}

// sooner takes zero for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
