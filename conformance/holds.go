package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func allocateAndReserve(t *checkRun) {
	p := t.deploy(t.pool(1))[0]
	ready(p)
	p.signal(unit.Allocate, "")
	t.requireNoneFree("it had allocated itself")
	own := p.awaitFiles("an allocation", func(f unit.Files) bool { return f.Allocation != nil }).Allocation
	shown := p.await("to be allocated, and not busy", func(u api.Unit) bool { return u.Allocation != nil && !u.Busy }).Allocation
	t.require(own.Self && shown.Self && own.ID == shown.ID, "allocation.json has %+v, and the API %+v", own, shown)

	began := time.Now()
	p.signal(unit.Reserve, fmt.Sprintf(`{"seconds": 1, "generation": %d}`, own.Generation))
	t.require(p.files().Allocation == nil, "reserve has left the allocation that it named")
	next := t.allocate(api.NewAllocation{WaitSeconds: 120})
	t.require(time.Since(began) >= time.Second, "a caller got the unit %v into a reservation of 1 s", time.Since(began))
	t.require(!next.Self && next.Generation > own.Generation, "a caller's allocation is %+v, after %+v", next.Allocation, own)
	t.timed("a reservation of 1 s to the next caller", time.Since(began), 0)
}

func health(t *checkRun) {
	workload := t.pool(1)
	// The start leaves time to reach the pod.
	check := &spec.Health{PeriodSeconds: 1, FailureThreshold: 1 + int(t.Slow/10), StartSeconds: 1 + int(t.Slow/10)}
	workload.Pod.Policy.Health = check
	p := t.deploy(workload)[0]
	lasts := time.Duration(check.StartSeconds+check.FailureThreshold+1) * time.Second
	var last time.Time
	for began := time.Now(); time.Since(began) < lasts; time.Sleep(100 * time.Millisecond) {
		last = time.Now()
		p.signal(unit.Health, "")
	}
	t.awaitUnits(t.name, "to lose the pod that sends no more health signals", func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.Pod == p.Pod && running(u) })
	})
	t.require(time.Since(last) >= time.Duration(check.FailureThreshold)*time.Second, "the pod was stopped %v after a signal",
		time.Since(last))
	t.timed("the last signal to the pod's stop", time.Since(last), 0)
}
