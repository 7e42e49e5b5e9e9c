package conformance

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

const (
	memoryMiB = 64
	// nobody is a user that the image does not know.
	nobody = "12345:12345"
)

// checkRun is one run of a check. Its main workload has the check's name. Whatever fails ends its goroutine.
type checkRun struct {
	*fixture
	ctx     context.Context
	name    string
	figures []Figure
	// ingress is set by throughIngress, and skipped says why the check cannot run on this cluster.
	ingress bool
	skipped string

	mu      sync.Mutex
	failure string
	pods    []*pod
}

func (t *checkRun) fail(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure == "" {
		t.failure = fmt.Sprintf(format, args...)
	}
	runtime.Goexit()
}

func (t *checkRun) skip(why string) {
	t.skipped = why
	runtime.Goexit()
}

func (t *checkRun) require(holds bool, format string, args ...any) {
	if !holds {
		t.fail(format, args...)
	}
}

func (t *checkRun) must(err error, doing string) { t.require(err == nil, "%s: %v", doing, err) }

// together runs steps at once, and ends the check if any fails.
func (t *checkRun) together(count int, step func(i int)) {
	var steps sync.WaitGroup
	for i := range count {
		steps.Go(func() { step(i) })
	}
	steps.Wait()
	t.require(t.failure == "", "")
}

func milliseconds(d time.Duration) float64 { return float64(d.Round(10*time.Microsecond)) / 1e6 }

func (t *checkRun) count(name string, value int) {
	t.figures = append(t.figures, Figure{Name: name, Value: float64(value)})
}

// timed records a time, and holds it to a bound unless that is 0.
func (t *checkRun) timed(name string, took, bound time.Duration) {
	figure := Figure{name, milliseconds(took), "ms", milliseconds(t.scaled(bound))}
	t.figures = append(t.figures, figure)
	t.require(bound == 0 || took <= t.scaled(bound), "too slow: %v", figure)
}

// until repeats a look, for what sends no event. The look says what it still waits for, or nothing.
func (t *checkRun) until(look func() (missing string)) {
	for missing := look(); missing != ""; missing = look() {
		// The last moments are kept back, so that the failure is this one and not a call's.
		deadline, _ := t.ctx.Deadline()
		t.require(t.ctx.Err() == nil && time.Until(deadline) > time.Second, "gave up waiting: %s", missing)
		time.Sleep(5 * time.Millisecond)
	}
}

func call[In, Out any](t *checkRun, route api.Route[In, Out], target client.Target, in In) Out {
	out, err := client.Call(t.ctx, t.control, route, target, in)
	t.must(err, route.Name)
	return out
}

func get[Out any](t *checkRun, route api.Route[api.None, Out], target client.Target) Out {
	out, err := client.Get(t.ctx, t.control, route, target)
	t.must(err, route.Name)
	return out
}

// service is the spec of some probes under the contract, which run as nobody.
func (t *checkRun) service(name string, replicas int) spec.Spec {
	service := spec.Spec{Namespace: t.fixture.name, Name: name, Pod: spec.Pod{
		Containers: []spec.Container{{Name: "probe", Image: t.fixture.name, User: nobody,
			Limits: spec.Limits{MemoryMiB: memoryMiB, DiskMiB: 64}}},
		Listens: []spec.Listen{{Name: "tcp", Port: probe.EchoPort}, {Name: "udp", Port: probe.EchoPort, Protocol: spec.UDP}},
		Policy:  &spec.Policy{},
	}, Settings: spec.Settings{Replicas: &replicas, Nodes: t.nodeLabels()}}
	if t.ingress {
		service.Pod.Listens = t.webListens()
	}
	return service
}

// pool is the spec of the main workload as a pool of a fixed size.
func (t *checkRun) pool(size int) spec.Spec {
	pool := t.service(t.name, 0)
	pool.Settings.Replicas, pool.Settings.Pool = nil, &spec.Pool{Ready: size, Max: size}
	return pool
}

func (t *checkRun) apply(workload spec.Spec) {
	plan, err := client.Call(t.ctx, t.control, api.PlanWorkload, t.at(workload.Name), workload)
	t.skipIfWebPortsAreTaken(err)
	t.must(err, "planning "+workload.Name)
	t.require(plan.Fit.Fits, "the check's pods do not fit: %s", plan.Fit.Reason)
	ctx, cancel := t.uncancellable(t.ctx)
	defer cancel()
	_, err = client.Call(ctx, t.control, api.ApplyWorkload, t.at(workload.Name), plan.Apply())
	t.must(err, "applying "+workload.Name)
}

// deploy applies a spec, and waits until its probes answer. They have not signalled.
func (t *checkRun) deploy(workload spec.Spec) (pods []*pod) {
	t.apply(workload)
	for _, u := range t.awaitUnits(workload.Name, "to start", func(units []api.Unit) bool {
		return len(units) == workload.Settings.Size() && !slices.ContainsFunc(units, func(u api.Unit) bool { return !running(u) })
	}) {
		pods = append(pods, t.attach(workload.Name, u))
	}
	return pods
}

// callers deploys probes that may connect to the main workload: as many as there are nodes, up to three.
func (t *checkRun) callers() []*pod {
	callers := t.service("caller", min(len(t.nodes), 3))
	callers.Pod.Policy = nil
	for _, listen := range callers.Pod.Listens {
		callers.Pod.Connects = append(callers.Pod.Connects, spec.Connect{Workload: t.name, Port: spec.PortRef{Name: listen.Name}})
	}
	if t.ingress {
		callers.Pod.Listens = nil // the host names are the main workload's
		return t.served(t.deploy(callers))
	}
	return t.deploy(callers)
}

// start starts a keyed unit of the main workload, and waits until its probe answers.
func (t *checkRun) start(key string, request api.UnitStart) *pod {
	call(t, api.StartUnit, t.at(t.name, key), request)
	return t.attach(t.name, t.awaitUnit(t.name, key, "to start", running))
}

func running(u api.Unit) bool {
	return u.Address.IsValid() && len(u.Containers) > 0 && u.Containers[0].State == api.ContainerRunning
}

func in(state api.UnitState) func(api.Unit) bool {
	return func(u api.Unit) bool { return u.State == state }
}

func (t *checkRun) awaitUnits(workload, what string, met func([]api.Unit) bool) []api.Unit {
	for last := (api.Units{}); ; {
		next, err := client.Get(t.ctx, t.control, api.ListUnits, t.at(workload).With("after", last.Version))
		if err != nil {
			var states []string
			for _, u := range last.Units {
				states = append(states, strings.TrimSpace(fmt.Sprintf("%s is %s %s", u.Key, u.State, u.Reason)))
			}
			t.fail("waiting for %s %s: %v (%s)", workload, what, err, strings.Join(states, "; "))
		}
		last = next
		if met(last.Units) {
			return last.Units
		}
	}
}

func (t *checkRun) awaitUnit(workload, key, what string, met func(api.Unit) bool) api.Unit {
	found := func(u api.Unit) bool { return u.Key == key && met(u) }
	units := t.awaitUnits(workload, "unit "+key+" "+what, func(units []api.Unit) bool { return slices.ContainsFunc(units, found) })
	return units[slices.IndexFunc(units, found)]
}

func (t *checkRun) allocate(request api.NewAllocation) api.Allocation {
	return call(t, api.Allocate, t.at(t.name), request)
}

// requireNoneFree holds that an allocation is refused as it is from an empty pool.
func (t *checkRun) requireNoneFree(while string) {
	allocated, err := client.Call(t.ctx, t.control, api.Allocate, t.at(t.name), api.NewAllocation{})
	t.require(err != nil, "the unit %s was allocated while %s", allocated.Unit.Key, while)
	t.require(api.Is(err, api.Exhausted), "an allocation while %s was refused with %q, not as exhausted", while, err)
}

func (t *checkRun) events() []unit.Event { return get(t, api.ListEvents, t.at(t.name)).Events }
