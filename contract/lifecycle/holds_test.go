package lifecycle

import (
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

func atSecond(second int) Now { return Now{Instant(0).after(second), time.Unix(int64(1e9+second), 0)} }

func offer(l *Lifecycle, generation int, self bool) {
	claim := &link.Claim{Allocation: unit.Allocation{ID: "a", Generation: generation, Self: self}}
	l.ApplyAssignment(link.LifecycleSpec{Claim: claim}, "", true, atSecond(1))
}

func TestAPodThatAllocatesItselfTakesOnlyItsOwnClaim(t *testing.T) {
	var l Lifecycle
	must.Do(t, l.HandleSignal(unit.SignalRequest{Signal: unit.Allocate}, atSecond(1)))
	offer(&l, 1, false)
	if l.Allocation != nil || !l.Protected() {
		t.Fatalf("a caller's claim that was under way: %+v", l)
	}
	offer(&l, 2, true)
	if l.Taken != 2 || l.Status().Busy {
		t.Fatalf("its own claim: %+v", l)
	}
	if err := l.HandleSignal(unit.SignalRequest{Signal: unit.Reserve}, atSecond(1)); !api.Is(err, api.Conflict) {
		t.Errorf("a reserve that does not name the allocation: %v", err)
	}
	must.Do(t, l.HandleSignal(unit.SignalRequest{Signal: unit.Reserve, Generation: 2, Seconds: 5}, atSecond(1)))
	if wait := l.Tick(link.LifecycleSpec{}, atSecond(2)); wait != 4*time.Second || l.Allocation != nil || !l.Busy() {
		t.Fatalf("a reservation, with %v left: %+v", wait, l)
	}
	l.Tick(link.LifecycleSpec{}, atSecond(6))
	offer(&l, 3, true)
	if l.Protected() {
		t.Errorf("after the reservation, and a claim that it no longer asks for: %+v", l)
	}
}

func TestAPodCannotAllocateItselfWithoutBound(t *testing.T) {
	var l Lifecycle
	for generation := 1; generation <= SignalBurst+1; generation++ {
		err := l.HandleSignal(unit.SignalRequest{Signal: unit.Allocate}, atSecond(1))
		if api.Is(err, api.RateLimited) != (generation > SignalBurst) {
			t.Fatalf("allocation %d: %v", generation, err)
		}
		offer(&l, generation, true)
		_ = l.HandleSignal(unit.SignalRequest{Signal: unit.Release, Generation: generation}, atSecond(1))
	}
}

func TestHealthCountsChecksAndNotSeconds(t *testing.T) {
	var l Lifecycle
	for _, step := range []struct {
		second          int
		signals, failed bool
	}{{second: 1}, {second: 12}, {second: 13}, {second: 15, signals: true}, {second: 500}, {second: 501}, {second: 502, failed: true}} {
		if step.signals {
			must.Do(t, l.HandleSignal(unit.SignalRequest{Signal: unit.Health}, atSecond(step.second)))
		}
		_, failed := l.Health.Check(unit.HealthCheck{StartSeconds: 10, PeriodSeconds: 2, FailureThreshold: 2}, atSecond(step.second))
		if failed != step.failed {
			t.Fatalf("%+v: %+v", step, l.Health)
		}
	}
}
