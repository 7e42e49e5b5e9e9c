package reconcile_test

import (
	"testing"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// request adds a waiting caller's, and gives its id.
func (w *world) request(id int64, key string) int64 {
	w.do(func(tx *state.Tx, web *state.Workload) error {
		return allocate.Enqueue(tx, web, state.AllocationRequest{ID: id, Key: key, Wait: true})
	})
	return id
}

func (w *world) cancel(id int64) {
	w.do(func(tx *state.Tx, web *state.Workload) error {
		allocate.Cancel(tx, web.Key, id)
		return nil
	})
}

// takeClaims has every pod take the allocation that it is offered.
func (w *world) takeClaims() {
	for _, u := range w.units() {
		if u.Allocation != nil {
			pod := w.truth[u.Pod.ID]
			pod.Lifecycle.Answered, pod.Lifecycle.Taken = u.Generation, u.Generation
			w.report(pod)
		}
	}
}

func TestARepeatedKeyThatWaitsIsAnsweredWithTheFirst(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	first, other, repeated := w.request(1, "k"), w.request(2, "other"), w.request(3, "k")
	w.converge(api.WorkloadReady)
	w.takeClaims()
	got := func(id int64) string { return w.answers[id].Receipt.ID }
	w.require(got(first) != "" && got(repeated) == got(first) && got(other) == "", "the callers got %q, %q and %q",
		got(first), got(other), got(repeated))
	waiting := w.View().UnitsAwaited(w.workload())
	w.require(waiting == 1, "%d callers wait", waiting)
}

func TestRepeatsOfAKeyDoNotPileUpWhileItsNodeIsAway(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.request(1, "k")
	w.restartControl()
	for id := range int64(10) {
		w.cancel(w.request(2+id, "k"))
	}
	u := w.units()[0]
	w.require(len(u.Progress.Requests) == 0 && u.Allocation != nil, "callers that have gone have left %+v", u.UnitRow)
}

func TestAProtectedUnitOfASilentNodeIsKeptUntilItsDeadline(t *testing.T) {
	silent := func() (*world, *truePod) {
		w := newWorld(t)
		w.apply(pool(1, 1, 1, 0), "1")
		w.converge(api.WorkloadReady)
		pod := w.live()[0]
		w.setBusy(pod, true)
		w.disconnect(pod.node)
		w.pass(2 * time.Minute)
		w.require(len(w.live()) == 2 && w.truth[pod.Pod] != nil, "%d pods, of which the busy one is %+v", len(w.live()), w.truth[pod.Pod])
		return w, pod
	}
	w, pod := silent()
	w.round()
	w.require(pod.stop == "replaced" && !pod.Phase.Ended(), "on its node's return it is %+v", pod)

	w, pod = silent()
	w.pass(24 * time.Hour)
	w.require(w.truth[pod.Pod] == nil, "it outlasts its deadline")

	w, pod = silent()
	w.stopUnit(w.units()[0], new(0))
	w.require(w.truth[pod.Pod] == nil, "it outlasts a stop with no time to drain")
}
