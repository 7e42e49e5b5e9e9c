package reconcile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func (w *world) setReady(pods []*truePod, ready bool) {
	for _, pod := range pods {
		pod.Ready = ready
		w.report(pod)
	}
}

func (w *world) shutDown(pod *truePod) {
	pod.Lifecycle.Draining = unit.ReasonShutdown
	w.end(pod, link.Stopped, 0)
}

func TestNeitherARestartOfControlNorACrashLoopCostsAPodThatHasServed(t *testing.T) {
	w := newWorld(t)
	w.apply(service(3, 1, 0), "1")
	w.converge(api.WorkloadReady)
	good := w.live()
	w.apply(service(3, 1, 0), "broken")
	w.converge(api.WorkloadStalled)
	w.setReady(good, false)
	w.restartControl()
	for _, pod := range good {
		pod.Stuck = true
		w.connect(pod.node)
	}
	w.failCommit()
	w.require(len(w.stopping()) == 0, "%v are stopping", w.stopping())
}

func TestARolloutWithNothingToCheckWaitsForAPodToStayUp(t *testing.T) {
	w := newWorld(t)
	w.unchecked = true
	w.apply(service(2, 1, 0), "1")
	w.round()
	w.require(w.status().State == api.WorkloadReady, "a first revision is %+v", w.status())

	w.apply(service(2, 1, 0), "2")
	w.round()
	trial := w.live()[2:]
	for range 3 { // it crashes, and is restarted in place
		w.pass(9 * time.Second)
		w.setReady(trial, false)
		w.setReady(trial, true)
	}
	w.pass(9 * time.Second)
	trial[0].Containers = []api.Container{{Restarts: 4}} // so quickly that it was never seen unready
	w.report(trial[0])
	w.pass(9 * time.Second)
	w.require(len(w.stopping()) == 0 && w.status().State == api.WorkloadProgressing, "%v are stopping: %+v", w.stopping(), w.status())

	w.pass(time.Second)
	for range 4 { // the revision is proven, so the clock need not move again
		w.round()
	}
	w.require(w.status().State == api.WorkloadReady, "%+v", w.status())
}

func TestARestartWithNothingToCheckWaitsForAPodToStayUp(t *testing.T) {
	w := newWorld(t)
	w.unchecked = true
	w.apply(service(2, 1, 0), "1")
	w.round()
	w.do(commands.RestartWorkload)
	w.round()
	w.pass(9 * time.Second)
	w.require(len(w.stopping()) == 0 && w.status().State == api.WorkloadProgressing, "%v are stopping: %+v", w.stopping(), w.status())

	w.pass(time.Second)
	for range 4 { // one new pod is proven, so the clock need not move again
		w.round()
	}
	w.require(w.status().State == api.WorkloadReady, "%+v", w.status())
}

func TestTheLastPodOfARolloutInPlaceMustStayUpToo(t *testing.T) {
	w, single := newWorld(t), spec.Spec{Stateful: true}
	w.unchecked = true
	w.apply(single, "1")
	w.round()
	w.apply(single, "2")
	w.round()
	w.round()
	w.require(w.status().Updated == 1 && w.status().State == api.WorkloadProgressing, "%+v", w.status())
	w.pass(10 * time.Second)
	w.require(w.status().State == api.WorkloadReady, "%+v", w.status())
}

func TestAPoolWhosePodsShutDownAtOnceBacksOffAndStalls(t *testing.T) {
	for _, readyFirst := range []bool{false, true} {
		w := newWorld(t)
		w.apply(pool(2, 4, 1, 0), "1")
		made := 0
		for range 120 {
			for _, pod := range w.live() {
				made++
				if readyFirst {
					w.progress(pod)
				}
				w.shutDown(pod)
			}
			w.pass(100 * time.Millisecond)
		}
		w.require(made <= 12 && w.status().State == api.WorkloadStalled, "it made %d pods in 12 s, and is %+v", made, w.status())
		w.converge(api.WorkloadReady)
	}
}

func TestUnitsThatShutDownAfterTheirWorkAreReplacedAtOnce(t *testing.T) {
	for _, top := range []spec.Spec{service(1, 1, 0), pool(1, 1, 1, 0)} {
		w := newWorld(t)
		w.apply(top, "1")
		for round := range int64(10) {
			w.pass(time.Millisecond)
			w.require(len(w.live()) == 1, "in round %d there are %d pods", round, len(w.live()))
			pod := w.live()[0]
			w.progress(pod)
			if top.Settings.Pool != nil {
				w.request(round+1, "")
				w.takeClaims()
			}
			w.shutDown(pod)
		}
	}
}

func TestARevisionThatShutsDownAtOnceStopsOneStatefulUnitOnly(t *testing.T) {
	w, three := newWorld(t), spec.Spec{Stateful: true, Settings: spec.Settings{Replicas: new(3)}}
	w.apply(three, "1")
	w.converge(api.WorkloadReady)
	w.apply(three, "quits")
	for range 40 {
		for _, pod := range w.live() {
			if pod.Revision == 2 {
				w.shutDown(pod)
			} else {
				w.progress(pod)
			}
		}
		w.pass(20 * time.Second)
	}
	w.require(w.status().Ready == 2 && w.status().State == api.WorkloadStalled, "%+v", w.status())
	w.apply(three, "1")
	w.converge(api.WorkloadReady)
	w.require(w.status().Ready == 3, "after a rollback: %+v", w.status())
}

func TestAKeyedUnitThatARolloutMadeFailRunsAgainWithTheCorrection(t *testing.T) {
	w, keyed := newWorld(t), service(0, 1, 0)
	keyed.Pod.Restart = spec.RestartNever
	w.apply(keyed, "1")
	for _, key := range []string{"done", "a", "b"} {
		w.startUnit(key)
	}
	w.round()
	done := w.live()[0]
	w.end(done, link.Succeeded, 0)
	w.apply(keyed, "fails")
	w.round()
	w.end(w.live()[1], link.Failed, 1)
	w.require(len(w.live()) == 1 && len(w.stopping()) == 0, "the rollout went on: %d pods run", len(w.live()))

	effect := w.apply(keyed, "2")
	w.require(effect.Summary == "makes revision 3; replaces 1 pod; runs 1 finished unit again", "the plan says %q", effect.Summary)
	w.converge(api.WorkloadReady)
	w.require(len(w.live()) == 2 && w.unit("done").Pod.ID == done.Pod, "%d pods run", len(w.live()))
}

// A plan's effect is held to the pods that come and go between two settled states.
func TestAPlansEffectIsWhatHappens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, top := newWorld(t), service(rapid.IntRange(0, 3).Draw(t, "replicas"), 0, 1)
		top.Stateful, top.Pod.Restart = rapid.Bool().Draw(t, "stateful"), spec.RestartNever
		top.Pod.OnConfigChange = spec.OnConfigChange{Action: spec.ConfigNone}
		settle := func() map[string]bool {
			for range 16 {
				w.round()
			}
			pods := map[string]bool{}
			for id, pod := range w.truth {
				pods[id] = !pod.Phase.Ended()
			}
			return pods
		}
		apply := func(t *rapid.T) {
			before := settle()
			text := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "file")
			top.Pod.Files = map[string]spec.FileSet{"conf": {"a": {Text: &text}}}
			effect := w.apply(top, rapid.SampledFrom([]string{"1", "2"}).Draw(t, "version"))
			if rapid.Bool().Draw(t, "restart control") {
				w.restartControl()
			}
			after, replaced, rerun, promised := settle(), 0, 0, 0
			for id, ran := range before {
				if _, stays := after[id]; !stays && ran {
					replaced++
				} else if !stays {
					rerun++
				}
			}
			if _, runs, ok := strings.Cut(effect.Summary, "runs "); ok {
				must.Get(fmt.Sscan(runs, &promised))
			}
			w.require(replaced == effect.PodsReplaced && rerun == promised, "after %q, %d pods were replaced and %d units ran again",
				effect.Summary, replaced, rerun)
		}
		apply(t)
		for range 6 {
			switch move := rapid.IntRange(0, 3).Draw(t, "move"); {
			case move == 0:
				w.startUnit(rapid.SampledFrom([]string{"alice", "bob"}).Draw(t, "key"))
			case move == 1 && len(w.live()) > 0:
				w.end(rapid.SampledFrom(w.live()).Draw(t, "pod"),
					rapid.SampledFrom([]link.Phase{link.Succeeded, link.Failed}).Draw(t, "end"), 0)
			default:
				apply(t)
			}
		}
	})
}
