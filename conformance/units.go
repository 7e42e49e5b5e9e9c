package conformance

import (
	"bufio"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

func allocateIsAtomic(t *checkRun) {
	const size, callers, rounds = 3, 24, 4
	pods := t.deploy(t.pool(size))
	ready(pods...)
	var times []time.Duration
	for round := 1; round <= rounds; round++ {
		t.awaitUnits(t.name, "to be free", func(units []api.Unit) bool {
			return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.Allocation != nil })
		})
		name := func(caller int) string { return fmt.Sprintf(`"caller %d of round %d"`, caller, round) }
		allocate := func(caller int) (api.Allocation, error) {
			target := t.at(t.name).WithHeader(api.IdempotencyHeader, name(caller))
			return client.Call(t.ctx, t.control, api.Allocate, target, api.NewAllocation{UserData: jsontext.Value(name(caller))})
		}
		allocated, took, shown := make([]api.Allocation, callers), make([]time.Duration, callers), make([]unit.Files, callers)
		t.together(callers, func(i int) {
			var err error
			began := time.Now()
			allocated[i], err = allocate(i)
			if !api.Is(err, api.Exhausted) {
				took[i] = time.Since(began)
				t.must(err, "allocating")
				shown[i] = t.podOf(allocated[i].Unit).files()
			}
		})
		holders := map[string]int{}
		for i, allocation := range allocated {
			if allocation.ID != "" {
				_, taken := holders[allocation.Unit.ID]
				t.require(!taken, "the unit %s was given to two callers", allocation.Unit.Key)
				holders[allocation.Unit.ID], times = i, append(times, took[i])
			}
		}
		t.require(len(holders) == size, "%d callers were given %d of %d free units", callers, len(holders), size)
		for _, i := range holders {
			t.require(shown[i].Allocation != nil && shown[i].Allocation.ID == allocated[i].ID && string(shown[i].UserData) == name(i),
				"%s was answered before the files of %s showed its allocation", name(i), allocated[i].Unit.Key)
			t.require(allocated[i].Generation == round, "allocation %d of a unit has the generation %d", round, allocated[i].Generation)
			again, err := allocate(i)
			t.require(again.ID == allocated[i].ID, "a repeated Idempotency-Key gave %q in place of %q (%v)", again.ID, allocated[i].ID, err)
			t.podOf(allocated[i].Unit).signal(unit.Release, strconv.Itoa(round))
		}
	}
	slices.Sort(times)
	t.count("requests for 12 allocations", callers*rounds)
	t.timed("an allocation among 24 at once, median", times[len(times)/2], 0)
}

func (t *checkRun) podOf(u api.Unit) *pod {
	at := slices.IndexFunc(t.pods, func(p *pod) bool { return p.ID == u.ID })
	t.require(at >= 0, "the unit %s was allocated, and had not said ready", u.Key)
	return t.pods[at]
}

func drainBeforeKill(t *checkRun) {
	const watched, shortened = time.Second, 1
	pods := t.deploy(t.service(t.name, 2))
	allocated, busy, caller := pods[0], pods[1], t.callers()[0]
	ready(pods...)
	busy.signal(unit.Busy, "")
	busy.await("to be busy", func(u api.Unit) bool { return u.Busy })
	t.allocate(api.NewAllocation{})
	requireAlive := func(p *pod) {
		got := caller.useFlow(p)
		t.require(got.Key == p.Key, "the protected unit %s was stopped or cut off before its deadline: its open connection got %v",
			p.Key, got)
	}
	var slowest time.Duration
	for _, p := range pods {
		caller.openFlow(p)
		began := time.Now()
		call(t, api.StopUnit, t.at(t.name, p.Key), api.UnitStop{})
		requireAlive(p)
		state := p.awaitFiles("the drain", func(f unit.Files) bool { return f.State.Draining }).State
		t.require(state.Reason == unit.ReasonStop && !state.Deadline.IsZero(), "state.json has %+v after a stop", state)
		slowest = max(slowest, time.Since(began))
	}
	t.timed("a stop to state.json, slowest", slowest, 0)
	// A stop waits a second at most for other nodes, so one that ignores protection shows within two.
	for began := time.Now(); time.Since(began) < 2*watched; time.Sleep(watched / 10) {
		for _, p := range pods {
			requireAlive(p)
			got := caller.reach("tcp", p.privateName(), "")
			t.require(got.Key == p.Key, "the private name of the draining unit %s got %v", p.Key, got)
		}
	}

	began := time.Now()
	_, _ = try(busy, probe.Send, signalRequest(unit.Idle, "")) // the probe may be stopped before it answers
	busy.await("to stop once it is idle", in(api.UnitStopped))
	t.timed("idle to stopped", time.Since(began), 0)

	requireAlive(allocated)
	began = time.Now()
	call(t, api.StopUnit, t.at(t.name, allocated.Key), api.UnitStop{DrainTimeoutSeconds: new(shortened)})
	allocated.await("to stop at its deadline", in(api.UnitStopped))
	took := time.Since(began)
	t.timed("a deadline of 1 s to stopped", took, 0)
	t.require(took >= shortened*time.Second, "an allocated unit was stopped before its deadline")

	exits := slices.DeleteFunc(t.events(), func(e unit.Event) bool {
		return e.Type != unit.EventExited || e.Data.ExitCode == nil || *e.Data.ExitCode != 0
	})
	t.require(len(exits) == len(pods), "%d of %d processes had the stop signal and time to exit", len(exits), len(pods))
}

func stoppedCostsNothing(t *checkRun) {
	const key, data, tries = "one", `"kept"`, 5
	t.apply(t.service(t.name, 0))
	caller := t.callers()[0]
	p := t.start(key, api.UnitStart{Labels: api.LabelChanges{"kept": new("yes")}, UserData: jsontext.Value(data)})
	caller.openFlow(p)
	// Other workloads change a node's figures too, so one stop that shows in them is enough.
	for try, freed := 1, false; !freed; try++ {
		ready(p)
		before, began := get(t, api.GetNode, client.At(p.Node)), time.Now()
		stopped := call(t, api.StopUnit, t.at(t.name, key), api.UnitStop{WaitSeconds: 120})
		stopping, after := time.Since(began), get(t, api.GetNode, client.At(p.Node))
		t.require(stopped.State == api.UnitStopped && stopped.Pod == "" && !stopped.Address.IsValid(),
			"after a stop the unit is %s, with the pod %q", stopped.State, stopped.Pod)
		formerly := p.Address.String()
		if t.ingress {
			formerly = p.privateName()
		}
		silent := caller.useFlow(p).Key == "" && caller.reach("tcp", formerly, "").Key != key
		t.require(silent, "the process of a stopped unit still answers")
		freed = before.Pods-after.Pods == 1 && before.ReservedMemoryMiB-after.ReservedMemoryMiB == memoryMiB
		t.require(freed || try < tries, "a stop took the node from %d pods and %d MiB to %d and %d",
			before.Pods, before.ReservedMemoryMiB, after.Pods, after.ReservedMemoryMiB)

		began = time.Now()
		next := t.start(key, api.UnitStart{})
		if freed {
			t.count("MiB of 64 that a stop gave back", before.ReservedMemoryMiB-after.ReservedMemoryMiB)
			t.timed("a stop", stopping, 0)
			t.timed("a start to the process's first answer", time.Since(began), 0)
		}
		kept := next.files()
		t.require(next.Pod != p.Pod, "a start made no fresh pod")
		t.require(kept.Unit.ID == p.ID && kept.Unit.Labels["kept"] == "yes" && string(kept.UserData) == data,
			"a stop lost the unit's id, labels or user data")
		caller.awaitAnswer(next.privateName(), next)
		p = next
	}
}

func eventsNeverSkip(t *checkRun) {
	const writers, changes = 4, 10
	p := t.deploy(t.pool(1))[0]
	ready(p)
	t.together(writers+1, func(i int) {
		for n := range changes {
			if i < writers {
				call(t, api.CreateUnit, t.at(t.name), api.NewUnit{Key: fmt.Sprintf("u%d-%d", i, n), Stopped: true})
			} else {
				p.signal(unit.Release, strconv.Itoa(t.allocate(api.NewAllocation{WaitSeconds: 120}).Generation))
			}
		}
	})
	p.await("to be released", func(u api.Unit) bool { return u.Allocation == nil })
	latest := get(t, api.ListUnits, t.at(t.name)).Sequence

	readAll := func(way string, read func(after string) []unit.Event) (log []unit.Event) {
		for len(log) < latest {
			events := read(strconv.Itoa(len(log)))
			t.require(len(events) > 0, "by %s, no event follows %d, though the latest is %d", way, len(log), latest)
			for _, event := range events {
				t.require(event.Sequence == len(log)+1, "by %s, the event %d follows %d", way, event.Sequence, len(log))
				log = append(log, event)
			}
		}
		return log[:latest]
	}
	paged := readAll("page", func(after string) []unit.Event {
		return get(t, api.ListEvents, t.at(t.name).With("after", after).With("limit", "7")).Events
	})
	streamed := readAll("stream", func(after string) []unit.Event { return t.stream(after, 5, latest) })
	counts := map[unit.EventType]int{}
	for i, event := range paged {
		t.require(event.ID == streamed[i].ID, "the event %d differs between a page and the stream", event.Sequence)
		counts[event.Type]++
	}
	for eventType, want := range map[unit.EventType]int{unit.EventCreated: writers*changes + 1, unit.EventAllocated: changes,
		unit.EventReleased: changes} {
		t.require(counts[eventType] == want, "%d changes gave %d events of the type %s", want, counts[eventType], eventType)
	}
	_, err := client.Get(t.ctx, t.control, api.ListEvents, t.at(t.name).With("after", strconv.Itoa(latest+1000)))
	t.require(api.Is(err, api.Conflict), "reading after a sequence that has not come gave %v, and no conflict", err)
	t.count("events in order, by page and by stream", latest)
}

// stream connects, reads a few events, up to a sequence at most, and hangs up.
func (t *checkRun) stream(after string, most, last int) (events []unit.Event) {
	body, err := t.control.Open(t.ctx, api.ListEvents.Endpoint,
		t.at(t.name).WithHeader("Accept", "text/event-stream").WithHeader("Last-Event-ID", after), nil)
	t.must(err, "opening the stream of events")
	defer body.Close()
	for lines := bufio.NewScanner(body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			var event unit.Event
			t.must(json.Unmarshal([]byte(data), &event), "reading the stream of events")
			events = append(events, event)
			if len(events) == most || event.Sequence >= last {
				break
			}
		}
	}
	return events
}
