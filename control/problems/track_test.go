package problems_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestFlappingMakesNoStorm(t *testing.T) {
	for period, want := range map[time.Duration]int{3 * time.Second: 2, time.Minute: 4, 5 * time.Minute: 6, 20 * time.Minute: 8} {
		t.Run(period.String(), func(t *testing.T) {
			w := newWorld(t)
			w.apply("web", spec.Spec{})
			for range 50 {
				w.say("web", stuck)
				w.Advance(period)
				w.say("web", ready)
				w.Advance(period)
			}
			w.wantAlerts(time.Hour, slices.Repeat([]string{"started rollout_stalled 1", "ended rollout_stalled 1"}, want/2)...)
		})
	}
}

func TestAMomentsTroubleIsListedAndNotTold(t *testing.T) {
	w := newWorld(t)
	w.apply("web", spec.Spec{})
	w.say("web", stuck)
	w.wantProblems("rollout_stalled web")
	w.say("web", ready)
	w.wantAlerts(time.Hour)
}

func TestADeadNodeWithManyWorkloadsMakesFewAlertsAndAHealthyOneNoWork(t *testing.T) {
	w := newWorld(t)
	for i := range 500 {
		w.apply(fmt.Sprint("db", i), spec.Spec{Stateful: true})
	}
	w.connect("a")
	w.wantAlerts(time.Minute)
	w.wantIdle(24 * time.Hour)
	w.restart("a", "b")
	w.wantAlerts(time.Minute)

	must.Do(t, w.EndSession("a", false))
	lost := w.wantAlerts(time.Hour, "started node_silent 1", "started unit_lost 500")[1]
	w.wantIn(lost.Text, "Zero: 500 problems have started.", "And 497 more")
	w.wantIdle(time.Hour)
	w.restart("b")
	w.wantAlerts(time.Hour)
	w.connect("a")
	w.wantAlerts(2*time.Hour, "ended node_silent 1", "ended unit_lost 500")
	w.wantIdle(24 * time.Hour)
}

func TestADrainedNodeMayBeTurnedOff(t *testing.T) {
	w := newWorld(t)
	must.Do(t, w.EndSession("b", true))
	w.wantAlerts(time.Minute, "started node_silent 1")
	w.wantIn(w.wantProblems("node_silent b"), "zero node forget b")
	w.Must(func(tx *state.Tx) { commands.SetDraining(tx, state.Nodes.Get(tx, "b"), true) })
	w.wantProblems()
}

// Control restarts, or its store fails, in each of the seconds in which a problem starts, is told, and ends.
func TestNoAlertIsLostOrDoubled(t *testing.T) {
	for name, fault := range map[string]func(*world){
		"restart": func(w *world) { w.restart("a", "b") },
		"outage": func(w *world) {
			w.Now = w.Now.Add(10 * time.Minute)
			w.restart("a", "b")
		},
		"full store": func(w *world) {
			w.Store.Fail = func() error { return errors.New("the disk is full") }
			w.Advance(3 * time.Second)
			w.Store.Fail = nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.apply("web", spec.Spec{})
			for second := range 40 {
				for _, step := range []struct {
					status link.PodStatus
					want   string
				}{{stuck, "started rollout_stalled 1"}, {ready, "ended rollout_stalled 1"}} {
					w.say("web", step.status)
					w.Advance(time.Duration(second) * time.Second)
					fault(w)
					w.wantAlerts(2*time.Hour, step.want)
				}
			}
		})
	}
}
