package reconcile_test

import (
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func (w *world) tryStart(key string, start api.UnitStart) error {
	defer w.deliver()
	return w.Do(func(tx *state.Tx) error {
		_, err := commands.StartUnit(tx, state.Workloads.Get(tx, "default/web"), key, start, "test")
		return err
	})
}

func (w *world) setTTL(key string, seconds int) {
	w.do(func(tx *state.Tx, _ *state.Workload) error {
		return commands.UpdateUnit(tx, w.unit(key), api.UnitChange{TTLSeconds: &seconds})
	})
}

func TestAUnitExpiresThoughItIsBusyAndControlRestarts(t *testing.T) {
	w := newWorld(t)
	w.apply(spec.Spec{Settings: spec.Settings{Replicas: new(0)}}, "1")
	for _, key := range []string{"stops", "extended", "shortened", "lasts"} {
		w.check(w.tryStart(key, api.UnitStart{TTLSeconds: new(60)}))
	}
	w.check(w.tryStart("goes", api.UnitStart{TTLSeconds: new(60), OnExpiry: api.ExpiryDeletes}))
	w.do(func(tx *state.Tx, web *state.Workload) error {
		unused := api.NewUnit{Key: "unused", Stopped: true, TTLSeconds: new(5), OnExpiry: api.ExpiryDeletes}
		_, err := commands.CreateUnit(tx, web, unused, "test")
		return err
	})
	w.pass(5 * time.Second)
	w.require(w.unit("unused") == nil, "a unit that never ran has not expired")
	for _, pod := range w.live() {
		pod.Lifecycle.Busy = true
	}
	w.round()
	expired := func(key string) bool {
		pod := w.truth[w.unit(key).Pod.ID]
		return pod.stop == unit.ReasonExpired && pod.drainSeconds == 0
	}

	w.setTTL("extended", 600)
	w.setTTL("shortened", 10)
	w.setTTL("lasts", 0)
	w.pass(10 * time.Second)
	w.require(expired("shortened") && !expired("stops"), "only the shortened one should have expired")
	w.restartControl()
	w.round()
	w.pass(45 * time.Second)
	w.require(expired("stops") && expired("goes") && !expired("extended") && !expired("lasts"), "the wrong units have expired")
	for _, key := range []string{"stops", "goes"} {
		w.end(w.truth[w.unit(key).Pod.ID], link.Stopped, 0)
	}
	w.require(w.unit("goes") == nil && w.unit("stops").Pod == nil, "one should be gone, and one stopped")

	err := w.tryStart("stops", api.UnitStart{})
	w.require(api.Is(err, api.Conflict), "an expired unit starts with no new time to live: %v", err)
	w.check(w.tryStart("stops", api.UnitStart{TTLSeconds: new(60)}))
	w.require(w.unit("stops").Pod.Wanted(), "it has not started")
}

func TestPlacementAndCapsCountAUnitsOwnLimits(t *testing.T) {
	w := newWorld(t)
	top := spec.Spec{Settings: spec.Settings{Replicas: new(0)}}
	top.Pod.PerUnit = &spec.PerUnit{MaxLimits: spec.UnitLimits{MemoryMiB: 6000}}
	w.apply(top, "1")
	large := api.UnitStart{Limits: &spec.UnitLimits{MemoryMiB: 6000}}
	for _, key := range []string{"a", "b", "c", "d"} {
		w.check(w.tryStart(key, large))
	}
	w.startUnit("small")
	w.require(w.unit("d").Pod == nil && w.unit("small").Pod != nil, "three nodes of 8 GiB hold three such units, and a small one")
	w.restartControl()
	used := func() int { return w.View().UseOf("default").Total.MemoryMiB }
	w.require(used() == 3*6000+256, "the namespace uses %d MiB", used())

	w.round()
	w.setCaps(api.CapsChange{Caps: api.Caps{MemoryMiB: new(used() + 300)}})
	w.check(w.tryStart("over", api.UnitStart{Limits: &spec.UnitLimits{MemoryMiB: 301}}))
	w.check(w.tryStart("within", api.UnitStart{Limits: &spec.UnitLimits{MemoryMiB: 300}}))
	w.require(w.unit("over").Pod == nil && w.unit("within").Pod != nil, "the cap goes by other limits than the units' own")

	w.setCaps(api.CapsChange{Remove: []string{"memory_mib"}})
	top.Pod.PerUnit = &spec.PerUnit{MaxLimits: spec.UnitLimits{MemoryMiB: 1000}}
	w.apply(top, "1")
	w.converge(api.WorkloadReady)
	w.require(used() == 4*1000+256+301+300, "with a lower ceiling the namespace uses %d MiB", used())
}

func TestAFailedKeyedUnitStallsItsWorkloadOnlyInARollout(t *testing.T) {
	w := newWorld(t)
	top := spec.Spec{Pod: spec.Pod{Restart: spec.RestartNever}, Settings: spec.Settings{Replicas: new(0)}}
	w.apply(top, "1")
	w.startUnit("good")
	failing := w.startUnit("bad")
	w.converge(api.WorkloadReady)
	w.end(w.truth[failing.Pod.ID], link.Failed, 1)
	w.require(w.status().State == api.WorkloadReady, "one failed unit leaves the workload %+v", w.status())

	w.apply(top, "2")
	w.round()
	w.end(w.truth[w.unit("good").Pod.ID], link.Failed, 1)
	w.require(w.status().State == api.WorkloadStalled, "a unit that the rollout broke leaves the workload %+v", w.status())
}
