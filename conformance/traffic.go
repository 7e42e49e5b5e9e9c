package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// sample is how many connections in a row show that one of two units gets none. Luck does so once in a million.
const sample = 20

func readyMeansReady(t *checkRun) {
	pods := t.deploy(t.service(t.name, 2))
	first, second, callers := pods[0], pods[1], t.callers()
	connections := 0
	requireOnly := func(allowed, while string) {
		for _, caller := range callers {
			for range sample {
				got := caller.reach("tcp", t.name, "")
				t.require(got.Key == "" || got.Key == allowed, "balanced traffic reached the unit %s %s", got.Key, while)
				connections++
			}
		}
	}
	for _, caller := range callers {
		caller.awaitAnswer(first.privateName(), first)
		caller.awaitAnswer(second.privateName(), second)
	}
	requireOnly("", "before it was ready")
	t.requireNoneFree("it was not ready")

	began := time.Now()
	ready(first)
	t.timed("the ready signal to the API", time.Since(began), 0)
	for _, caller := range callers {
		caller.awaitAnswer(t.name, first)
	}
	requireOnly(first.Key, "before it was ready")

	_, _ = try(first, probe.Crash, probe.None{}) // it dies before it answers
	first.await("to be known dead", func(u api.Unit) bool { return u.State != api.UnitReady })
	t.requireNoneFree("its process was dead")
	callers[0].awaitAnswer(first.privateName(), first)
	requireOnly("", "after a restart, before it was ready again")
	t.requireNoneFree("it had restarted, and was not ready again")
	t.count("connections that reached no unready unit", connections)
}

func fastRefusal(t *checkRun) {
	t.apply(t.service(t.name, 0))
	call(t, api.CreateUnit, t.at(t.name), api.NewUnit{Key: "stopped", Stopped: true})
	unready, callers := t.start("unready", api.UnitStart{}), t.callers()
	for _, caller := range callers {
		caller.awaitAnswer(unready.privateName(), unready)
	}
	forbidden := callers[0].Address.String()
	if t.ingress {
		forbidden = unready.privateName() // it answers the callers, and its own pod has no connects
	}
	for _, c := range []struct {
		what, host string
		from       []*pod
	}{
		{"to a stopped unit", "stopped." + t.name, callers},
		{"to a workload with none ready", t.name, callers},
		{"against policy", forbidden, []*pod{unready}},
	} {
		var slowest time.Duration
		for _, from := range slices.Repeat(c.from, 5) {
			got := from.reach("tcp", c.host, "")
			t.require(got.Refused, "a connection %s was not refused at once: it got %v", c.what, got)
			slowest = max(slowest, time.Duration(got.Took))
		}
		t.timed("a connection "+c.what+", slowest", slowest, atOnce)
	}

	// The distance to control is no part of the promise, so the time of a plain read is allowed on top.
	began := time.Now()
	get(t, api.GetUnit, t.at(t.name, "stopped"))
	distance := time.Since(began)
	began = time.Now()
	t.requireNoneFree("the pool was empty")
	t.timed("an allocation from an empty pool", time.Since(began), atOnce+distance.Round(time.Millisecond))
}

func outOfLoadBalancing(t *checkRun) {
	pods := t.deploy(t.service(t.name, 2))
	leaving, staying, callers := pods[0], pods[1], t.callers()
	ready(pods...)
	t.count("nodes that call", len(nodesOf(callers)))

	// measure times each caller from the act until the staying unit answers every exchange.
	measure := func(cause string, withFlow bool, act func()) {
		flows := make([]string, len(callers))
		t.together(len(callers), func(i int) {
			callers[i].awaitAnswer(t.name, leaving)
			callers[i].awaitAnswer(t.name, staying)
			if withFlow {
				flows[i] = callers[i].balancedFlow(leaving)
			}
		})
		t.timeLeaving(cause, callers, act, func(i int) (probe.Outcome, bool) {
			got := callers[i].reach("tcp", t.name, "")
			if got.Key == staying.Key && withFlow {
				got = callers[i].reach("udp", t.name, flows[i])
			}
			return got, got.Key == staying.Key
		})
	}
	measure("accepting false, for TCP and a UDP flow", true, func() { leaving.signal(unit.Accepting, "false") })
	callers[0].awaitAnswer(leaving.privateName(), leaving)
	leaving.signal(unit.Accepting, "true")
	leaving.signal(unit.Busy, "")
	measure("a stop of a busy unit", false, func() { call(t, api.StopUnit, t.at(t.name, leaving.Key), api.UnitStop{}) })
}

// timeLeaving times each caller from an act until every exchange of a sample goes as it should without the leaving unit.
func (t *checkRun) timeLeaving(cause string, callers []*pod, act func(), exchange func(caller int) (got probe.Outcome, right bool)) {
	began, lasts := time.Now(), make([]time.Duration, len(callers))
	act()
	t.together(len(callers), func(i int) {
		for clean := 0; clean < sample; clean++ {
			since := time.Since(began)
			if got, right := exchange(i); !right {
				t.require(since <= t.scaled(aboutASecond), "%v after %s, balanced traffic from %s still got %v",
					since.Round(time.Millisecond), cause, callers[i].Node, got)
				clean = -1
			} else if clean == 0 {
				lasts[i] = since
			}
		}
	})
	t.timed("from "+cause, slices.Max(lasts), aboutASecond)
}

// balancedFlow opens UDP flows to a unit's workload until one reaches that unit, and gives its name.
func (p *pod) balancedFlow(to *pod) (flow string) {
	const most = 4 * sample
	for n := range most {
		flow = fmt.Sprint("udp", n)
		if p.reach("udp", to.workload, flow).Key == to.Key {
			return flow
		}
	}
	p.t.fail("none of %d balanced UDP flows from %s reached the ready unit %s", most, p.Node, to.Key)
	return ""
}

func nodesOf(pods []*pod) map[string]bool {
	nodes := map[string]bool{}
	for _, p := range pods {
		nodes[p.Node] = true
	}
	return nodes
}
