package ingress

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

func TestHeldRequestsAskForAUnitAndAreNoLoad(t *testing.T) {
	r := newRig(t)
	var latest atomic.Pointer[map[string]link.Demand]
	go r.WatchDemand(t.Context(), func(demands map[string]link.Demand) { latest.Store(&demands) })
	expect := func(want map[string]link.Demand) {
		t.Helper()
		lab.Eventually(t, func() error {
			if got := latest.Load(); got == nil || !reflect.DeepEqual(*got, want) {
				return fmt.Errorf("the demand is %+v, want %+v", got, want)
			}
			return nil
		})
	}
	r.apply(Change{
		Services: map[string]*Service{
			"box": {Holds: true, HoldsUnits: true, Routes: []Route{
				{Port: "http", Hosts: []string{"box.test"}}, {Port: "http", Hosts: []string{"*.box.test"}, PerUnit: true}}},
			"plain": {Routes: []Route{{Port: "http", Hosts: []string{"plain.test"}}}},
		},
		Units: map[string]map[string]*Unit{"box": {"ann": {Awaited: true}}},
	})
	starts(t, r.get("http://plain.test/"), "503")
	var callers sync.WaitGroup
	callers.Go(func() { starts(t, r.get("http://ann.box.test/"), "200 ann") })
	expect(map[string]link.Demand{"box": {Active: true, HeldUnits: []string{"ann"}}})
	for range 100 {
		callers.Go(func() { starts(t, r.get("http://box.test/"), "200 ann") })
	}
	time.Sleep(2 * demandPeriod)
	expect(map[string]link.Demand{"box": {Active: true, Held: true, HeldUnits: []string{"ann"}}})
	r.setUnit("box", "ann", says(t, "ann"))
	callers.Wait()
	expect(map[string]link.Demand{})
}

// With 10,000 WebSockets open, the sum overflows after 11 days.
func TestShortRequestsCountAfterTheBusyTimeHasOverflowed(t *testing.T) {
	r := newRig(t)
	r.apply(Change{Services: map[string]*Service{"chat": {Measured: true}}})
	demand, now := &r.table.services["chat"].demand, time.Now()
	demand.countedTo = now.Add(-12 * 24 * time.Hour)
	demand.add(+10_000, demand.countedTo)
	demand.add(-10_000, now.Add(-time.Second))
	before := r.watchedLoads()
	demand.countedTo = now.Add(-time.Second)
	demand.add(+4, demand.countedTo)
	demand.add(-4, now.Add(-time.Second/2))
	after := r.watchedLoads()
	got := describeDemand(before, after, meansInFlight(before, after, time.Second))
	if want := (link.Demand{Active: true, Requests: 2}); !reflect.DeepEqual(got["chat"], want) {
		t.Errorf("the demand is %+v, want %+v", got, want)
	}
}

func TestWhatAServiceHasServedBeforeItIsMeasuredIsNoLoad(t *testing.T) {
	s, now := newService(), time.Now()
	s.demand.add(+1, now.Add(-time.Hour))
	s.setHolds(&Service{Measured: true})
	if load := s.load(now); load.Open != 1 || load.Busy != 0 {
		t.Errorf("the load is %+v", load)
	}
}
