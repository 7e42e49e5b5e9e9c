package worker

import (
	"time"

	"github.com/zero/zero/agent/activity"
	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/internal/loop"
)

// use follows whether anyone uses the pod, for idle_when "unused". All but the clock belongs to the loop.
type use struct {
	clock   activity.Clock
	watcher *activity.Watcher
	// limit is 0 unless the pod is watched.
	limit        time.Duration
	stopWatching func()
	// held means that the pod was not ready, or was protected, when the loop last looked.
	held  bool
	wakes int
}

// Use counts the pod as in use until end is called.
func (w *Worker) Use() (end func()) { return w.use.clock.Begin() }

// watchUse starts, changes or with 0 ends the watch on the pod's connections.
func (w *Worker) watchUse(limit time.Duration) {
	u := &w.use
	if limit == u.limit {
		return
	}
	if u.limit > 0 {
		u.stopWatching()
	}
	u.limit = limit
	if limit > 0 {
		u.stopWatching = u.watcher.Watch(w.snapshot().address(), &activity.Pod{
			Clock: &u.clock, Limit: limit, Due: func() { loop.Wake(w.wake) },
		})
	}
}

// stopIfUnused begins the stop of a pod that has gone unused for as long as its workload allows.
func (w *Worker) stopIfUnused(now lifecycle.Now) {
	p, desired, u := &w.entry.Pod, w.entry.Assignment.Lifecycle, &w.use
	if !desired.IdleWhenUnused || desired.IdleSeconds == 0 || p.Stage != pod.Up || p.End != nil {
		w.watchUse(0)
		return
	}
	w.watchUse(time.Duration(desired.IdleSeconds) * time.Second)
	if u.clock.Unused() >= u.limit {
		w.readSignals()
	}
	held := !p.Ready() || p.Lifecycle.Protected()
	if held || u.held || u.wakes != p.Lifecycle.Wakes {
		u.clock.Touch()
	}
	u.held, u.wakes = held, p.Lifecycle.Wakes
	if u.clock.Unused() >= u.limit {
		p.Lifecycle.StopUnused(desired, now)
	}
}
