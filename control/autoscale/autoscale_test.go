package autoscale_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/autoscale"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/problems"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestTheCountRisesAtOnceFallsSlowlyAndIsNoSetting(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(spec.Settings{Replicas: new(3)}, "1"))
	scaled := webSpec(spec.Settings{Autoscale: &spec.Autoscale{Min: 1, Max: 10, Requests: 10}}, "1")
	w.apply(scaled)
	w.expect(3, "falls to 1")
	version := w.web().SettingsVersion

	w.demand(inFlight(55))
	w.expect(6, "requests in flight: 55.0")
	w.runPods()
	w.Advance(time.Minute)

	commits := 0
	w.Store.Committed = func([]store.Object) { commits++ }
	for _, requests := range []float64{58, 12, 31, 5} {
		w.demand(inFlight(requests))
		w.Advance(15 * time.Second)
	}
	w.expect(6, "falls to 4")
	w.require(commits == 0, "reports of load made %d commits", commits)
	w.Advance(15 * time.Second)
	w.expect(4, "falls to 1")
	w.Advance(autoscale.FallAfter)
	w.expect(1, "requests in flight: 5.0")

	planned := must.Get(w.Plan(scaled))
	w.require(!planned.Effect.Changes() && planned.ExpectedSettingsVersion == version, "scaling has changed the plan: %+v", planned)
}

func TestNeitherARestartNorASilentNodeTakesUnitsAway(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(sleeping(), "1"))
	w.demand(inFlight(40))
	w.runPods()

	must.Do(t, w.EndSession("b", false))
	w.Advance(time.Hour)
	w.expect(4, "until the node b reports")

	w.Restart()
	w.connect("a", new(link.Demands))
	w.Advance(time.Hour)
	w.expect(4, "until the node b reports")
	for _, demands := range []*link.Demands{nil, {Partial: true}} {
		w.connect("b", demands)
		w.Advance(time.Hour)
		w.expect(4, "until the node b reports")
	}

	w.demand(link.Demand{})
	w.Advance(29 * time.Second)
	w.expect(4, "idle; it sleeps at")
	w.Advance(4 * time.Second)
	w.expect(0, "asleep")
	w.runPods()
	w.Restart()
	w.connect("a", new(link.Demands))
	w.expect(0, "asleep")
}

func TestASilentNodeThatCannotReachAServiceDoesNotKeepItAwake(t *testing.T) {
	w := newWorld(t)
	private := webSpec(sleeping(), "1")
	private.Pod.Listens[0].Public = nil
	w.apply(private)
	w.runPods()
	w.apply(spec.Spec{Name: "caller", Settings: spec.Settings{Nodes: map[string]string{"name": "b"}}, Pod: spec.Pod{
		Containers: private.Pod.Containers, Connects: []spec.Connect{{Workload: "web"}},
	}})
	must.Do(t, w.EndSession("b", false))
	w.Advance(50 * time.Second)
	w.expect(1, "until the node b reports")

	w.Must(func(tx *state.Tx) { commands.DeleteWorkload(tx, state.Workloads.Get(tx, "default/caller"), nil) })
	w.Advance(5 * time.Minute)
	w.expect(0, "asleep")
}

// When control starts, every node is silent and every service is looked at.
func TestALookAtASleepingServiceVisitsNoPodOfASilentNode(t *testing.T) {
	w := newWorld(t)
	private := webSpec(sleeping(), "1")
	private.Pod.Listens[0].Public = nil
	w.apply(private)
	w.fallAsleep()
	w.apply(spec.Spec{Name: "other", Settings: spec.Settings{Replicas: new(20)}, Pod: spec.Pod{Containers: private.Pod.Containers}})
	allocations := func() (count float64) {
		w.Must(func(tx *state.Tx) {
			count = testing.AllocsPerRun(100, func() { autoscale.Controller.Reconcile(tx, "default/web") })
		})
		return count
	}
	heard := allocations()
	w.Restart()
	silent := allocations()
	w.require(silent <= heard, "it allocates %v times with silent nodes, and %v without", silent, heard)
}

func TestAServiceSleepsAndWakes(t *testing.T) {
	for _, stateful := range []bool{false, true} {
		t.Run(fmt.Sprint("stateful=", stateful), func(t *testing.T) {
			w := newWorld(t)
			web := webSpec(sleeping(), "1")
			web.Stateful = stateful
			w.apply(web)
			w.Advance(time.Minute)
			w.expect(1, "until it has been seen ready")
			w.runPods()
			w.require(w.told() == 1 && w.service.Wakes && w.service.Measured, "b has been told %+v", w.service)

			// A connection that the last count finds, and a caller that comes during it, each get the same pod.
			for _, late := range []link.Demand{inFlight(1), {Held: true}} {
				w.Advance(31 * time.Second)
				w.expect(1, "about to sleep")
				w.require(w.told() == 0 && w.service.Closing, "b still balances over the unit: %+v", w.service)
				w.demand(late)
				w.require(w.told() == 1 && !w.service.Closing, "%+v did not bring the unit back", late)
				w.demand(link.Demand{})
			}

			w.Advance(33 * time.Second)
			w.expect(0, "asleep")
			w.demand(link.Demand{Held: true}) // while the pod stops
			w.runPods()
			w.require(w.told() == 1, "a caller that came during the stop has no unit")

			w.fallAsleep()
			w.Advance(10 * time.Minute)
			shown := w.status()
			w.require(shown.State == api.WorkloadReady && shown.Asleep, "its status is %+v", shown)
			w.require(len(problems.List(w.View())) == 0, "there are problems: %v", problems.List(w.View()))

			commits := 0
			w.Store.Committed = func([]store.Object) { commits++ }
			w.demand(link.Demand{Held: true})
			w.expect(1, "")
			w.require(commits == 1, "the wake took %d commits", commits)
		})
	}
}

func TestProtectedUnitsStay(t *testing.T) {
	for stateful, kept := range map[bool]int{false: 1, true: 3} {
		w := newWorld(t)
		web := webSpec(sleeping(), "1")
		web.Stateful = stateful
		w.apply(web)
		w.demand(inFlight(50))
		key := w.View().UnitsOf(w.web())[2].Key
		w.busy[key] = true
		w.runPods()
		w.demand(link.Demand{})
		w.Advance(time.Hour)
		w.expect(kept, "it keeps its allocated and busy units")
		w.require(w.View().FindUnit(w.web(), key).Pod.Wanted(), "the busy unit was told to stop")
		clear(w.busy)
		w.fallAsleep()
	}
}

// A keyed unit is balanced over, so no caller is held while it runs.
func TestLoadOnAKeyedUnitRaisesAServiceThatSleeps(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(sleeping(), "1"))
	w.fallAsleep()
	w.Must(func(tx *state.Tx) { must.Get(commands.CreateUnit(tx, w.web(), api.NewUnit{Key: "ann"}, "test")) })
	w.runPods()
	w.require(w.told() == 1, "b has %v", w.endpoints)
	w.demand(inFlight(10))
	w.expect(1, "asleep")
	w.demand(inFlight(35))
	w.expect(1+4, "requests in flight: 35.0")
}

func TestANewRevisionOfASleepingServiceIsTriedAndAFailingOneHoldsNoCaller(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(sleeping(), "1"))
	w.fallAsleep()
	follower := func(version string) (waits bool) {
		after := webSpec(spec.Settings{After: []string{"web"}}, version)
		after.Name, after.Pod.Listens = "follower", nil
		w.apply(after)
		return state.Workloads.Get(w.View(), "default/follower").Waiting
	}
	w.require(!follower("1"), "settings.after waits for a service that sleeps")

	summary := w.apply(webSpec(sleeping(), "broken")).Effect.Summary
	w.require(strings.Contains(summary, "wakes 1 pod"), "the plan says %q", summary)
	w.require(w.status().State == api.WorkloadProgressing && follower("2"), "an untried revision is %s", w.status().State)
	w.runPods()
	w.Advance(time.Hour)
	w.expect(1, "until it has been seen ready")
	w.told()
	w.require(w.status().State == api.WorkloadStalled && !w.service.Wakes, "it is %s, and b has %+v", w.status().State, w.service)

	w.apply(webSpec(sleeping(), "3"))
	w.runPods()
	w.fallAsleep()
	w.told()
	w.require(w.web().Proven == 3 && w.service.Wakes, "revision %d is proven, and b has %+v", w.web().Proven, w.service)
}

func TestAWakeWithNoRoomRefusesCallersAndIsAProblem(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(sleeping(), "1"))
	w.fallAsleep()
	setDraining := func(draining bool) {
		w.Must(func(tx *state.Tx) { commands.SetDraining(tx, state.Nodes.Get(tx, "a"), draining) })
		w.told()
	}
	setDraining(true)
	w.demand(link.Demand{Held: true})
	w.told()
	w.require(!w.service.Wakes, "callers wait for a unit that has no node")
	w.demand(link.Demand{})
	w.Advance(time.Hour)
	listed := problems.List(w.View())
	w.require(len(listed) == 1 && listed[0].Code == api.ProblemUnitUnplaced, "the problems are %v", listed)
	setDraining(false)
	w.require(w.service.Wakes, "callers are refused though the unit has a node")
}

func TestASuspendedServiceDoesNotWake(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(sleeping(), "1"))
	w.fallAsleep()
	must.Do(t, w.Do(func(tx *state.Tx) error { return commands.SuspendWorkload(tx, w.web(), nil) }))
	w.demand(link.Demand{Held: true})
	w.told()
	w.require(w.View().CountUnits(w.web()) == 0 && !w.service.Wakes, "it has woken, or b holds its callers: %+v", w.service)
}

func TestACallerThatNamesAStoppedUnitStartsItOnlyWithWakeOnConnect(t *testing.T) {
	w := newWorld(t)
	web := func(wakes bool, version string) spec.Spec {
		web := webSpec(spec.Settings{Replicas: new(0), WakeOnConnect: wakes}, version)
		web.Pod.Listens[0].Public = &spec.Public{HTTP: &spec.PublicHTTP{Hosts: []string{"*.box.test"}, PerUnit: true,
			TLS: spec.TLS{Mode: spec.TLSNone}}}
		return web
	}
	w.apply(web(false, "1"))
	for _, key := range []string{"ann", "bob"} {
		w.Must(func(tx *state.Tx) {
			must.Get(commands.CreateUnit(tx, state.Workloads.Get(tx, "default/web"), api.NewUnit{Key: key, Stopped: true}, "test"))
		})
	}
	held := link.Demand{HeldUnits: []string{"ann", "nobody"}}
	w.demand(held)
	w.expect(0, "")
	w.demand(link.Demand{})

	w.apply(web(true, "1"))
	w.told()
	w.require(w.endpoints["ann"] != nil && w.service.HoldsFor("ann", *w.endpoints["ann"]) && !w.service.Wakes,
		"b has %+v with %v", w.service, w.endpoints)
	w.demand(held)
	w.runPods()
	w.require(w.told() == 1 && w.endpoints["ann"].Balanced && w.View().CountUnits(w.web()) == 2, "b has %v", w.endpoints)

	w.apply(web(true, "broken"))
	w.runPods()
	w.told()
	w.require(slices.Equal(w.service.FailingUnits, []string{"ann"}), "b has %+v", w.service)
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	w := newWorld(t)
	for fault, change := range map[string]func(*spec.Spec){
		"one of replicas, pool and autoscale": func(s *spec.Spec) { s.Settings.Replicas = new(1) },
		"cannot be more than max":             func(s *spec.Spec) { s.Settings.Autoscale.Min = 11 },
		"requests or cpu, not both":           func(s *spec.Spec) { s.Settings.Autoscale.CPU = 0.5 },
		"only TCP wakes a service":            func(s *spec.Spec) { s.Pod.Listens[0].Protocol = spec.UDP },
		"held only at a numbered port":        func(s *spec.Spec) { s.Pod.Listens[0] = spec.Listen{Name: "all", Port: spec.AnyPort} },
		"gets no requests":                    func(s *spec.Spec) { s.Pod.Listens, s.Settings.Autoscale.Min = nil, 1 },
		"units that autoscale counts on":      func(s *spec.Spec) { s.Settings.StopAfterIdleSeconds = 5 },
		"nothing can connect":                 func(s *spec.Spec) { s.Pod.Listens, s.Settings = nil, spec.Settings{WakeOnConnect: true} },
	} {
		web := webSpec(sleeping(), "1")
		change(&web)
		_, err := w.Plan(web)
		if refusal, ok := errors.AsType[*api.Error](err); !ok || !strings.Contains(fmt.Sprint(refusal.Details), fault) {
			t.Errorf("got %v, want %q", err, fault)
		}
	}
}
