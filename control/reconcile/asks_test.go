package reconcile_test

import (
	"testing"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// caller is the far end of an ask.
type caller struct {
	gone bool
	got  string
}

func (w *world) ask(key string) *caller {
	c := &caller{}
	allocate.Ask(w.s, w.workload(), &state.Ask{
		Key: key, Patient: true, Gone: func() bool { return c.gone },
		Grant:  func(_ *state.State, _ *state.Unit, receipt state.Receipt) { c.got = receipt.ID },
		Refuse: func(_ *state.State, err error) { w.check(err) },
	}, w.moment())
	w.decide()
	return c
}

func TestARepeatedKeyThatWaitsIsAnsweredWithTheFirst(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	first, other, repeated := w.ask("k"), w.ask("other"), w.ask("k")
	w.converge(api.WorkloadReady)
	allocate.Settle(w.s, w.workload(), w.moment())
	pod := w.live()[0]
	pod.Life.Answered, pod.Life.Taken = 1, 1
	w.report(pod)
	w.require(first.got != "" && repeated.got == first.got && other.got == "", "the callers got %q, %q and %q",
		first.got, other.got, repeated.got)
	w.require(w.workload().Stock.Queue.Len() == 1, "%d callers wait", w.workload().Stock.Queue.Len())
}

func TestRepeatsOfAKeyDoNotPileUpWhileItsNodeIsAway(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.ask("k")
	w.restartControl()
	for range 10 {
		w.ask("k").gone = true
	}
	kept := len(w.workload().Units[0].Allocation.Asks)
	w.require(kept <= 1, "%d asks are kept for callers that have gone", kept)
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
	w.check(reconcile.Stop(w.s, w.workload().Units[0], new(0)))
	w.decide()
	w.require(w.truth[pod.Pod] == nil, "it outlasts a stop with no time to drain")
}
