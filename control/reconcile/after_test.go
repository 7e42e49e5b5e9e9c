package reconcile_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

// applyGate stores a revision of the workload that web waits for. It is ready at once without replicas, and never with one.
func (w *world) applyGate(replicas int) {
	_, err := w.Apply(spec.Spec{Name: "gate", Settings: spec.Settings{Replicas: &replicas, Nodes: map[string]string{"no": "node"}},
		Pod: spec.Pod{Containers: []spec.Container{{Name: "main", Image: memcontrol.Image}}}})
	w.check(err)
	w.deliver()
}

func TestAJobsTimeoutCountsFromTheEndOfItsWait(t *testing.T) {
	w := newWorld(t)
	w.applyGate(1)
	w.apply(spec.Spec{Kind: spec.Job, Settings: spec.Settings{After: []string{"gate"}, TimeoutSeconds: new(10)}}, "1")
	w.pass(11 * time.Second)
	w.require(w.unit("run-1").Pod == nil && w.status().BlockedBy == "gate", "while it waits, it is %+v", w.status())
	w.applyGate(0)
	w.pass(9 * time.Second)
	w.require(w.unit("run-1").Pod.Wanted(), "once released, it is %+v", w.status())
	w.pass(2 * time.Second)
	w.require(strings.Contains(w.unit("run-1").Run.Failure, "timed out"), "past its timeout, it is %+v", w.status())
}

func TestAScheduleRunsTheRevisionBeforeOneThatWaits(t *testing.T) {
	w := newWorld(t)
	cron := spec.Spec{Kind: spec.CronJob, Settings: spec.Settings{After: []string{"gate"}, Schedule: "* * * * *", Concurrency: spec.Allow}}
	revisionsAfterAMinute := func(want ...int) {
		w.pass(time.Minute)
		var got []int
		for _, u := range w.units() {
			got = append(got, u.Revision())
		}
		w.require(slices.Equal(got, want), "the runs have the revisions %v, not %v", got, want)
	}
	w.applyGate(1)
	w.apply(cron, "1")
	revisionsAfterAMinute()
	w.applyGate(0)
	w.applyGate(1)
	w.apply(cron, "2")
	revisionsAfterAMinute(1)
	w.applyGate(0)
	revisionsAfterAMinute(1, 2)
}
