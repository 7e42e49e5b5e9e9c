package reconcile_test

import (
	"errors"
	"testing"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/memcontrol"
)

func TestAPoolShrinksWhenItsCallersWaitIsOver(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(0, 1, 1, 0), "1")
	w.do(func(tx *state.Tx, web *state.Workload) error {
		unmatched := api.NewAllocation{Selector: api.Selector{Zone: "none"}}
		return allocate.Enqueue(tx, web, state.AllocationRequest{ID: 1, Wait: true, NewAllocation: unmatched})
	})
	w.converge(api.WorkloadReady)
	w.do(func(tx *state.Tx, web *state.Workload) error {
		allocate.EndWait(tx, web.Key, 1)
		return nil
	})
	w.pass(5 * time.Second)
	w.require(w.units()[0].Retiring, "the unit that was started for the caller stays: %+v", w.status())
}

func TestAReplicaFollowsAKeyedUnitOfItsKey(t *testing.T) {
	w := newWorld(t)
	stateful := service(1, 0, 1)
	stateful.Stateful = true
	w.apply(stateful, "1")
	keyed := w.startUnit("1")
	w.converge(api.WorkloadReady)
	w.do(func(tx *state.Tx, _ *state.Workload) error { return commands.DeleteUnit(tx, keyed, nil) })
	stateful.Settings.Replicas = new(2)
	w.apply(stateful, "1")
	w.progress(w.truth[keyed.Pod.ID])
	w.require(w.unit("1") != nil && !w.unit("1").Keyed, "the second replica is missing: %+v", w.status())
}

func TestPodsThatWorkBrieflyDoNotStallAPool(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	for i := range 2 * reconcile.StallAfterEarlyExits {
		w.require(len(w.live()) == 1, "the pool backs off after %d pods: %+v", i, w.status())
		pod := w.live()[0]
		w.progress(pod)
		w.pass(time.Millisecond)
		pod.Lifecycle.Events = []link.Event{{Number: 1, Type: unit.EventBusy}, {Number: 2, Type: unit.EventIdle}}
		pod.Lifecycle.Draining = unit.ReasonShutdown
		w.end(pod, link.Stopped, 0)
		w.require(w.workload().Pacing.EarlyExits == 0, "a pod that was busy counts as an early exit")
	}
}

// Every node reports its volumes' use again and again, and a pass costs as much as the whole workload.
func TestAVolumesUseBringsNoPass(t *testing.T) {
	passes, controller := 0, reconcile.Controller(reconcile.DefaultMinUptime)
	controller.Reconcile = func(*state.Tx, string) (never time.Time) {
		passes++
		return never
	}
	c := memcontrol.New(t, engine.Config{Controllers: []engine.Controller{controller}})
	must.Get(c.Apply(spec.Spec{Name: "db", Stateful: true,
		Pod: spec.Pod{Containers: []spec.Container{{Name: "c", Image: memcontrol.Image}}}}))
	ref := link.VolumeRef{ID: "v", Namespace: "default", Name: "db.0.data"}
	must.Do(t, c.Join("a", nil))
	must.Get(c.BeginSession("a"))
	c.Must(func(tx *state.Tx) { tx.AddVolume(&record.Volume{VolumeRef: ref, Node: "a", SizeMiB: 64}) })
	passesFor := func(volumes ...link.VolumeStatus) int {
		passes = 0
		must.Do(t, c.Report("a", link.Report{Storage: &link.Storage{Volumes: volumes}}))
		return passes
	}
	if used, lost := passesFor(link.VolumeStatus{VolumeRef: ref, SizeMiB: 64, UsedMiB: 9}), passesFor(); used != 0 || lost != 1 {
		t.Errorf("a volume's use brought %d passes, and its loss %d", used, lost)
	}
}

func TestAFailedFirstApplyLeavesNoWorkThatPanics(t *testing.T) {
	c := memcontrol.New(t, engine.Config{})
	c.Store.Fail = func() error { return errors.New("the disk is full") }
	_, err := c.Apply(spec.Spec{Name: "web", Pod: spec.Pod{Containers: []spec.Container{{Name: "c", Image: memcontrol.Image}}}})
	if !engine.IsStoreError(err) {
		t.Fatalf("the apply gave %v", err)
	}
	c.Store.Fail = nil
	c.Advance(2 * engine.RetryDelay)
}

func TestAPauseAnswersTheCallersThatWait(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	w.converge(api.WorkloadReady)
	claimed, queued := w.request(1, ""), w.request(2, "")
	w.Must(func(tx *state.Tx) { restore.Suspect(tx, "a", 1, tx.Now, 2) })
	w.require(api.Is(w.answers[queued].Err, api.Unavailable), "the caller in the queue got %+v", w.answers[queued])
	w.cancel(claimed)
	w.require(w.View().UnitsAwaited(w.workload()) == 0, "a caller still waits")
}
