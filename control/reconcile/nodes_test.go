package reconcile_test

import (
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// placement lists the nodes of the live pods, oldest first.
func (w *world) placement() (nodes string) {
	for _, pod := range w.live() {
		nodes += pod.node
	}
	return nodes
}

func (w *world) requirePlacement(want string) {
	w.Helper()
	w.require(w.placement() == want, "the pods are on %q, not %q", w.placement(), want)
}

func TestStatelessUnitsOfASilentNodeAreReplacedAfterAMinute(t *testing.T) {
	w := newWorld(t)
	w.apply(service(6, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.disconnect("a")
	w.pass(59 * time.Second)
	w.requirePlacement("abcabc")
	w.pass(time.Second)
	w.requirePlacement("abcabcbc")
	for _, pod := range w.live()[6:] {
		w.progress(pod)
	}
	w.requirePlacement("bcbcbc")
	w.require(w.status().State == api.WorkloadReady, "%+v", w.status())
}

func TestNothingChangesWhileMostNodesAreSilent(t *testing.T) {
	w := newWorld(t)
	w.apply(service(3, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.disconnect("a")
	w.pass(time.Second)
	w.disconnect("b")
	w.pass(time.Hour)
	w.requirePlacement("abc")
	w.require(!w.node("a").Unbalanced && strings.Contains(w.status().Reason, "control suspects"), "%+v", w.status())

	w.connect("a") // from now on, b has its full time
	w.pass(59 * time.Second)
	w.requirePlacement("abc")
	w.pass(time.Second)
	w.requirePlacement("abca")
}

func TestAStatefulUnitAndARunWaitUntilTheirNodeIsForgotten(t *testing.T) {
	for _, c := range []struct {
		spec  spec.Spec
		after api.WorkloadState
	}{
		{spec.Spec{Stateful: true}, api.WorkloadProgressing},
		{spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(3)}}, api.WorkloadFailed},
	} {
		w := newWorld(t)
		w.apply(c.spec, "1")
		w.round()
		w.disconnect("a")
		w.pass(time.Hour)
		w.requirePlacement("a")
		w.require(strings.Contains(w.status().Reason, "`zero node forget a` releases"), "%+v", w.status())

		w.do(func(tx *state.Tx, _ *state.Workload) error { return commands.ForgetNode(tx, w.node("a")) })
		w.require(w.status().State == c.after, "%+v", w.status())
		if u := w.units()[0]; c.spec.Stateful {
			w.require(u.Key == "0" && u.Pod.Node == "b", "%+v", u)
		}
	}
}

func TestADrainStartsAUnitElsewhereBeforeItStopsOne(t *testing.T) {
	w := newWorld(t)
	w.apply(service(1, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.drain("a", true)
	w.requirePlacement("ab")
	w.require(len(w.stopping()) == 0, "%v are stopping", w.stopping())
	w.progress(w.live()[1])
	w.require(w.live()[0].stop == "node_drain", "%+v", w.live()[0])
	w.converge(api.WorkloadReady)
	w.requirePlacement("b")
}
