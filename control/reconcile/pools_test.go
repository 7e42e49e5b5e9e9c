package reconcile_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func pool(ready, most, surge, unavailable int) spec.Spec {
	s := service(0, surge, unavailable)
	s.Settings.Replicas, s.Settings.Pool = nil, &spec.Pool{Ready: ready, Max: most}
	return s
}

func (w *world) setBusy(pod *truePod, busy bool) {
	pod.Lifecycle.Busy = busy && pod.Ready
	w.report(pod)
}

func (w *world) count(match func(*truePod) bool) (n int) {
	for _, pod := range w.live() {
		if match(pod) {
			n++
		}
	}
	return n
}

func isFree(pod *truePod) bool { return pod.Ready && !pod.Lifecycle.Busy && pod.stop == "" }

func TestPoolsKeepTheirBoundsAndConverge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		surge := rapid.IntRange(0, 2).Draw(t, "surge")
		unavailable, ready, most, version := rapid.IntRange(max(0, 1-surge), 2).Draw(t, "unavailable"), 2, 5, "1"
		apply := func() { w.apply(pool(ready, most, surge, unavailable), version) }
		apply()
		seen, stopped := map[string]bool{}, map[string]bool{}
		w.decided = func() {
			grew := false
			for _, u := range w.units() {
				grew, seen[u.ID] = grew || !seen[u.ID], true
				if u.Pod.Live() && u.Pod.Stop != "" && !stopped[u.Pod.ID] {
					stopped[u.Pod.ID] = true
					w.require(!u.Pod.Busy || u.Outdated() || u.Node.Draining || u.Node.Abandoned(), "the busy unit %s was stopped for %s",
						u.Key, u.Pod.Stop)
				}
			}
			counted := w.count(func(pod *truePod) bool {
				node := w.node(pod.node)
				return !node.Abandoned() && (pod.stop == "" || !node.Lost())
			})
			w.require(!grew || counted <= most+surge, "grew to %d pods, for a max of %d and a surge of %d", counted, most, surge)
		}
		w.decided()
		actions := w.troubles(map[string]func(*truePod){
			"busy": func(pod *truePod) { w.setBusy(pod, true) },
			"idle": func(pod *truePod) { w.setBusy(pod, false) },
		})
		actions["apply"] = func(t *rapid.T) {
			version = rapid.SampledFrom([]string{"1", "2", "broken"}).Draw(t, "version")
			apply()
		}
		actions["resize"] = func(t *rapid.T) {
			most = rapid.IntRange(1, 7).Draw(t, "max")
			ready = rapid.IntRange(0, most).Draw(t, "ready")
			apply()
		}
		t.Repeat(actions)

		version = "last"
		w.undrainAll()
		apply()
		// The new revision cannot be tried while busy units take all of max and the surge.
		for _, pod := range w.live() {
			if w.count(func(pod *truePod) bool { return pod.Lifecycle.Busy }) >= most+surge {
				w.setBusy(pod, false)
			}
		}
		w.converge(api.WorkloadReady)
		busy := w.count(func(pod *truePod) bool { return pod.Lifecycle.Busy })
		w.require(w.count(isFree) == max(0, min(ready, most-busy)) && len(w.live()) == w.count(isFree)+busy,
			"%d of %d pods are free, and %d busy", w.count(isFree), len(w.live()), busy)
		for _, pod := range w.live() {
			w.require(pod.stop != "" || pod.Revision == w.workload().Revision, "the pod %+v is left", pod)
			w.setBusy(pod, false)
		}
		w.deleteLeavesNothing()
	})
}

func TestAPoolRefillsFromTheLastRevisionThatWasReady(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(2, 10, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.apply(pool(2, 10, 1, 0), "broken")
	for range 3 {
		w.converge(api.WorkloadStalled)
		w.restartControl()
		w.round()
		w.require(w.count(isFree) == 2 && w.count(func(pod *truePod) bool { return pod.broken }) == 1 && len(w.stopping()) == 0,
			"%d of %d pods are free", w.count(isFree), len(w.live()))
		for _, pod := range w.live() {
			w.setBusy(pod, true)
		}
	}
	w.apply(pool(2, 10, 1, 0), "2")
	w.converge(api.WorkloadReady)
	w.require(w.count(isFree) == 2 && w.status().Protected == 6, "%+v", w.status())
}

func TestADrainKeepsAPoolsSparesWhileItsRolloutIsStalled(t *testing.T) {
	for _, unavailable := range []int{0, 1} {
		w := newWorld(t)
		w.apply(pool(3, 10, 1-unavailable, unavailable), "1")
		w.converge(api.WorkloadReady)
		w.apply(pool(3, 10, 1-unavailable, unavailable), "broken")
		w.converge(api.WorkloadStalled)
		w.decided = func() { w.require(w.count(isFree) >= 3-unavailable, "only %d units are free", w.count(isFree)) }
		w.drain("a", true)
		w.drain("b", true)
		for range 10 {
			w.round()
		}
		w.require(w.count(func(pod *truePod) bool { return pod.node != "c" }) == 0, "the drains have not ended: %+v", w.status())
		w.require(w.count(func(pod *truePod) bool { return pod.broken }) == 1, "the revision is no longer tried: %+v", w.status())
	}
}

func TestProtectedUnitsGoLastAndHoldNoRolloutUp(t *testing.T) {
	for _, stateful := range []bool{false, true} {
		w := newWorld(t)
		sized := func(replicas int) spec.Spec {
			s := service(replicas, 0, 1)
			s.Stateful = stateful
			return s
		}
		w.apply(sized(4), "1")
		w.converge(api.WorkloadReady)
		busy := w.live()[1]
		if !stateful {
			busy = w.live()[3] // the newest would otherwise go first
		}
		w.setBusy(busy, true)
		w.apply(sized(3), "1")
		w.converge(api.WorkloadReady)
		w.require(busy.stop == "", "scaling down took the busy unit")
		w.apply(sized(3), "2")
		w.converge(api.WorkloadReady)
		w.require(busy.stop == "rollout" && !busy.Phase.Ended() && w.status().Protected == 1, "%+v: %+v", busy, w.status())
	}
}

func TestAStartWinsOverAnIdleStopAndStoppedUnitsStaySo(t *testing.T) {
	w := newWorld(t)
	w.apply(service(0, 1, 0), "1")
	start := func() *state.Unit { return w.startUnit("alice") }
	goIdle := func() {
		pod := w.live()[0]
		pod.Lifecycle.Draining = unit.ReasonIdle
		w.end(pod, link.Stopped, 0)
	}
	start()
	w.converge(api.WorkloadReady)
	start() // its node has not heard of this when it stops the pod
	goIdle()
	u := w.unit("alice")
	w.require(u.Stopped == "" && len(w.live()) == 1, "the start was lost: %+v", u)
	w.converge(api.WorkloadReady)
	goIdle()
	w.apply(service(0, 1, 0), "2")
	w.restartControl()
	w.pass(time.Hour)
	w.round()
	w.require(len(w.truth) == 0 && w.status() == api.Status{State: api.WorkloadReady, Units: 1, Stopped: 1}, "%d pods: %+v",
		len(w.truth), w.status())
	w.require(start().ID == u.ID && w.live()[0].Revision == 2, "it starts as %+v", w.live()[0])
}

func TestAStoppedUnitCountsTowardReplicasButNotTowardAPool(t *testing.T) {
	for running, top := range map[int]spec.Spec{1: service(2, 1, 0), 2: pool(2, 2, 1, 0)} {
		w := newWorld(t)
		w.apply(top, "1")
		w.converge(api.WorkloadReady)
		w.stopUnit(w.units()[0], nil)
		w.apply(top, "2")
		w.converge(api.WorkloadReady)
		w.require(len(w.live()) == running && w.status().Stopped == 1, "%d pods run: %+v", len(w.live()), w.status())
	}
}

func TestAKeyedUnitMovesOffADrainedNodeAndRollsOutInPlace(t *testing.T) {
	w := newWorld(t)
	w.apply(service(0, 1, 0), "1")
	u := w.startUnit("alice")
	w.converge(api.WorkloadReady)
	first := u.Pod.Node
	w.drain(first, true)
	w.converge(api.WorkloadReady)
	w.apply(service(0, 1, 0), "2")
	w.require(len(w.live()) == 1, "it surged")
	w.converge(api.WorkloadReady)
	u = w.unit("alice")
	w.require(len(w.units()) == 1 && u.Pod.Node != first && u.Pod.Revision == 2, "it is at %+v", u.Pod)
}
