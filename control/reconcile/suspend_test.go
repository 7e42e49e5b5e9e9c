package reconcile_test

import (
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func (w *world) suspend() {
	w.do(func(tx *state.Tx, web *state.Workload) error { return commands.SuspendWorkload(tx, web, nil) })
}

func (w *world) resume() {
	w.do(func(tx *state.Tx, web *state.Workload) error {
		commands.ResumeWorkload(tx, web)
		return nil
	})
}

func (w *world) requireState(want api.WorkloadState) {
	w.Helper()
	w.require(w.status().State == want, "it is %+v, not %s", w.status(), want)
}

func TestASuspensionKeepsUnitsThroughAnApplyAndARestartOfControl(t *testing.T) {
	for name, top := range map[string]spec.Spec{
		"service":  {Settings: spec.Settings{Replicas: new(2)}},
		"stateful": {Stateful: true, Settings: spec.Settings{Replicas: new(2)}},
		"pool":     pool(2, 4, 1, 0),
		"daemon":   {Kind: spec.Daemon},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.apply(top, "1")
			w.converge(api.WorkloadReady)
			keys := w.keys()
			w.suspend()
			w.requireState(api.WorkloadSuspending)
			w.converge(api.WorkloadSuspended)

			effect := w.apply(top, "2")
			w.require(effect.Suspended && effect.PodsReplaced == 0 && strings.Contains(effect.Summary, "stays suspended"), "%+v", effect)
			w.restartControl()
			w.pass(time.Hour)
			w.round()
			w.requireState(api.WorkloadSuspended)
			w.require(len(w.live()) == 0, "it has %d pods", len(w.live()))

			w.resume()
			w.require(w.count(func(pod *truePod) bool { return pod.Revision != 2 }) == 0, "an old revision has started")
			w.converge(api.WorkloadReady)
			w.require(w.keys() == keys && len(w.live()) == len(w.units()), "it had %s, and has %s", keys, w.keys())
		})
	}
}

func TestASuspensionWaitsForAProtectedUnitAndRefusesCallers(t *testing.T) {
	w := newWorld(t)
	w.apply(pool(1, 1, 1, 0), "1")
	w.converge(api.WorkloadReady)
	held := w.request(1, "k")
	w.takeClaims()
	busy := w.live()[0]
	w.setBusy(busy, true)
	waiting := w.request(2, "")

	w.suspend()
	late, repeated := w.request(3, ""), w.request(4, "k")
	for _, id := range []int64{waiting, late} {
		w.require(api.Is(w.answers[id].Err, api.Conflict), "caller %d got %+v", id, w.answers[id])
	}
	w.require(w.answers[repeated].Receipt.ID == w.answers[held].Receipt.ID, "a repeated key got %+v", w.answers[repeated])
	w.round()
	w.requireState(api.WorkloadSuspending)
	w.require(busy.stop == "suspend" && busy.drainSeconds == 86400, "the busy pod is %+v", busy)
	w.do(func(tx *state.Tx, web *state.Workload) error { return commands.SuspendWorkload(tx, web, new(5)) })
	w.require(busy.drainSeconds == 5, "the busy pod is %+v", busy)
	w.setBusy(busy, false)
	w.converge(api.WorkloadSuspended)
}

func TestResumingStartsOnlyTheKeyedUnitsThatWereRunning(t *testing.T) {
	w := newWorld(t)
	w.apply(spec.Spec{Pod: spec.Pod{Restart: spec.RestartNever}, Settings: spec.Settings{Replicas: new(0)}}, "1")
	pods := map[string]*truePod{}
	for _, key := range []string{"running", "stopped", "finished", "finishing"} {
		pods[key] = w.truth[w.startUnit(key).Pod.ID]
	}
	w.converge(api.WorkloadReady)
	w.stopUnit(w.unit("stopped"), nil)
	w.end(pods["finished"], link.Succeeded, 0)
	w.suspend()
	w.end(pods["finishing"], link.Succeeded, 0)
	w.converge(api.WorkloadSuspended)
	for _, key := range []string{"stopped", "new"} {
		err := w.Do(func(tx *state.Tx) error {
			_, err := commands.StartUnit(tx, w.workload(), key, api.UnitStart{}, "test")
			return err
		})
		w.require(api.Is(err, api.Conflict), "starting %s gave %v", key, err)
	}
	w.resume()
	w.converge(api.WorkloadReady)
	w.require(len(w.live()) == 1 && w.unit("running").Pod.Live(), "%d pods run", len(w.live()))
}

func TestASuspensionGivesUpTheReplicasOfASilentNode(t *testing.T) {
	w := newWorld(t)
	w.apply(spec.Spec{}, "1")
	w.converge(api.WorkloadReady)
	w.disconnect(w.live()[0].node)
	w.suspend()
	w.pass(11 * time.Second)
	w.requireState(api.WorkloadSuspending)
	w.pass(2 * time.Minute)
	w.requireState(api.WorkloadSuspended)
}

func TestASuspendedRunUsesNoRetryAndNoTime(t *testing.T) {
	w := newWorld(t)
	job := spec.Spec{Kind: spec.Job, Settings: spec.Settings{TimeoutSeconds: new(60), Retries: new(1)}}
	w.apply(job, "1")
	w.suspend()
	w.converge(api.WorkloadSuspended)
	w.pass(time.Hour)
	w.resume()
	w.end(w.live()[0], link.Failed, 1)
	w.pass(time.Second)
	w.finishAll()
	w.requireState(api.WorkloadSucceeded)

	w.suspend()
	w.resume()
	w.require(len(w.live()) == 0, "a finished run has a pod")

	w.suspend()
	w.apply(job, "2")
	w.apply(job, "3")
	w.requireState(api.WorkloadSuspended)
	w.resume()
	w.require(len(w.live()) == 1 && w.live()[0].Revision == 3, "two applies have left %d pods", len(w.live()))
	w.pass(time.Minute)
	w.converge(api.WorkloadFailed)
	w.require(strings.Contains(w.status().Reason, "timed out"), "%+v", w.status())
}

func TestARunThatMayHaveFinishedAsItWasSuspendedIsNotRepeated(t *testing.T) {
	for phase, want := range map[link.Phase]api.WorkloadState{link.Succeeded: api.WorkloadSucceeded, link.Stopped: api.WorkloadFailed} {
		w := newWorld(t)
		w.apply(spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(3)}}, "1")
		pod := w.live()[0]
		w.suspend()
		pod.Containers = []api.Container{{Role: spec.Main, LastExit: &api.Exit{}}}
		w.end(pod, phase, 0)
		w.resume()
		w.requireState(want)
	}
}

func TestASuspendedScheduleLetsItsRunEndAndMakesNothingUp(t *testing.T) {
	w := newWorld(t)
	w.apply(cronJob("* * * * *", "UTC", spec.Allow), "1")
	w.pass(time.Minute)
	keys := w.keys()
	w.suspend()
	w.pass(time.Hour)
	w.requireState(api.WorkloadSuspending)
	w.require(w.live()[0].stop == "" && w.status().NextRun.IsZero(), "%+v has %+v", w.status(), w.live()[0])
	w.finishAll()
	w.requireState(api.WorkloadSuspended)
	w.resume()
	w.require(w.keys() == keys && w.status().NextRun.After(w.Now), "it has %s, and is %+v", w.keys(), w.status())
	w.pass(time.Minute)
	w.require(len(w.live()) == 1, "%d runs are under way", len(w.live()))
}
