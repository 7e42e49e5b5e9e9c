package reconcile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// podUse is that of a pod with the default limits.
var podUse = api.Use{Units: 1, MemoryMiB: 256, DiskMiB: 4096 + 16}

func (w *world) setCaps(change api.CapsChange) {
	w.check(w.Do(func(tx *state.Tx) error { return commands.SetCaps(tx, spec.DefaultNamespace, change) }))
	w.deliver()
}

func (w *world) capUnits(units int) { w.setCaps(api.CapsChange{Caps: api.Caps{Units: &units}}) }

func (w *world) requireStalled(parts ...string) {
	w.Helper()
	w.converge(api.WorkloadStalled)
	for _, part := range parts {
		w.require(strings.Contains(w.status().Reason, part), "%q is missing from: %s", part, w.status().Reason)
	}
}

func rollingService(replicas, surge, unavailable int) spec.Spec {
	return spec.Spec{Settings: spec.Settings{Replicas: &replicas, Rollout: &spec.Rollout{MaxSurge: &surge, MaxUnavailable: &unavailable}}}
}

func TestNoKindGetsAPodPastACap(t *testing.T) {
	kinds := []spec.Spec{
		rollingService(5, 2, 1),
		{Stateful: true, Settings: spec.Settings{Replicas: new(5)}},
		{Settings: spec.Settings{Pool: &spec.Pool{Ready: 5, Max: 9}}},
		{Settings: spec.Settings{Autoscale: &spec.Autoscale{Min: 5, Max: 9}}},
		{Kind: spec.Daemon},
		{Kind: spec.Job},
	}
	rapid.Check(t, func(t *rapid.T) {
		w, top := newWorld(t), rapid.SampledFrom(kinds).Draw(t, "kind")
		room, before, added := 0, 0, 0
		setRoom := func(t *rapid.T) {
			room = rapid.IntRange(0, 6).Draw(t, "room")
			limit := podUse.Times(room)
			w.setCaps(rapid.SampledFrom([]api.CapsChange{
				{Caps: api.Caps{Units: &limit.Units}, Remove: []string{"memory_mib", "disk_mib"}},
				{Caps: api.Caps{MemoryMiB: &limit.MemoryMiB}, Remove: []string{"units", "disk_mib"}},
				{Caps: api.Caps{DiskMiB: &limit.DiskMiB}, Remove: []string{"units", "memory_mib"}},
			}).Draw(t, "cap"))
		}
		setRoom(t)
		w.apply(top, "0")
		before = w.View().UseOf(spec.DefaultNamespace).Total.Units
		w.require(before <= room, "%d pods at first, with room for %d", before, room)
		w.decided = func() {
			var counted state.NamespaceUse
			for _, u := range w.units() {
				if u.Pod.Live() {
					counted.Total = counted.Total.Plus(podUse)
				}
				if u.Pod.Live() && !u.Pod.Wanted() {
					counted.Leaving = counted.Leaving.Plus(podUse)
				}
			}
			use := w.View().UseOf(spec.DefaultNamespace)
			w.require(use == counted, "the total is %+v, and the pods come to %+v", use, counted)
			w.require(use.Total.Units <= max(room, before), "%d pods became %d, with room for %d", before, use.Total.Units, room)
			before = use.Total.Units
		}
		actions := w.troubles(map[string]func(*truePod){})
		actions["cap"] = setRoom
		actions["apply"] = func(t *rapid.T) { w.apply(top, rapid.SampledFrom([]string{"1", "2", "broken"}).Draw(t, "version")) }
		actions["add"] = func(*rapid.T) {
			added++
			if top.Kind == spec.Job {
				w.do(func(tx *state.Tx, job *state.Workload) error {
					_, err := reconcile.StartRun(tx, job, reconcile.TriggerApply, nil)
					return err
				})
			} else if top.Kind != spec.Daemon {
				w.startUnit(fmt.Sprint("key-", added))
			}
		}
		t.Repeat(actions)
		w.deleteLeavesNothing()
		w.require(w.View().UseOf(spec.DefaultNamespace) == state.NamespaceUse{}, "some use outlives a delete")
	})
}

func TestARolloutAtTheCapFinishesOrSaysWhyNot(t *testing.T) {
	w := newWorld(t)
	w.capUnits(3)
	w.apply(rollingService(3, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.apply(rollingService(3, 1, 0), "2")
	w.requireStalled("cap of 3 running units", "max_unavailable")
	w.require(w.status().Ready == 3, "a stalled rollout has cost a pod")

	for i, limits := range []struct{ room, surge, unavailable int }{{3, 1, 1}, {3, 0, 2}, {4, 3, 0}} {
		w.capUnits(limits.room)
		w.apply(rollingService(3, limits.surge, limits.unavailable), fmt.Sprint("next-", i))
		w.decided = func() { // a wait would end at this
			w.require(w.status().State != api.WorkloadStalled, "%+v is called stalled: %s", limits, w.status().Reason)
		}
		w.converge(api.WorkloadReady)
		w.decided = func() {}
	}
}

func TestLoweringACapStopsNothingAndRaisingItStartsWhatWaits(t *testing.T) {
	w := newWorld(t)
	w.apply(rollingService(3, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.capUnits(0)
	w.restartControl()
	w.converge(api.WorkloadReady)
	w.require(len(w.live()) == 3, "%d pods are left", len(w.live()))
	w.require(must.Get(w.Plan(w.workload().Spec())).Fit.Fits, "what runs already does not fit")

	w.capUnits(3)
	w.startUnit("extra")
	w.requireStalled("unit extra", "which has 0 left", "zero namespace set default --units")
	w.setCaps(api.CapsChange{Remove: []string{"units"}})
	w.require(w.unit("extra").Pod.Live(), "the unit waits on")
}

func TestACapDoesNotKeepPodsOnADeadNode(t *testing.T) {
	for _, top := range []spec.Spec{rollingService(3, 1, 0), {Settings: spec.Settings{Pool: &spec.Pool{Ready: 3, Max: 5}}}} {
		w := newWorld(t)
		w.capUnits(3)
		w.apply(top, "1")
		w.converge(api.WorkloadReady)
		w.disconnect("a")
		for range 20 {
			w.pass(time.Minute)
			for _, pod := range w.live() {
				w.progress(pod)
			}
		}
		w.require(w.status().State == api.WorkloadReady && len(w.View().UnitsOn("a")) == 0, "after the node died: %+v", w.status())
	}
}
