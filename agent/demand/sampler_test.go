package demand

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/schemas/link"
)

func TestASamplerReportsChangesAndRestsWhileNothingIsMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var latest link.Demands
		var connections []routes.Connection
		var failure error
		calls, began, measured := 0, time.Now(), make(chan routes.Measured)
		locked := func(f func()) {
			mu.Lock()
			defer mu.Unlock()
			f()
		}
		s := Sampler{
			Meter: NewMeter(func(d link.Demands) { locked(func() { latest = d; calls++ }) }), Measured: measured,
			Connections: func() (found []routes.Connection, err error) {
				locked(func() { found, err = connections, failure; calls++ })
				return found, err
			},
			CPU: func(string) []float64 { return []float64{0, time.Since(began).Seconds() / 4} },
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go s.Run(ctx)
		expect := func(after time.Duration, partial bool, want map[string]link.Demand) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			locked(func() {
				if !reflect.DeepEqual(latest, link.Demands{Workloads: want, Partial: partial}) {
					t.Errorf("the report is %+v, want %+v, partial: %v", latest, want, partial)
				}
			})
		}
		none := map[string]link.Demand{}

		locked(func() {
			connections = []routes.Connection{
				{ID: 1, WorkloadID: "db", Open: true}, {ID: 2, WorkloadID: "db", Open: true, Held: true}, {ID: 3, WorkloadID: "brief"}}
		})
		measured <- routes.Measured{Flows: true, CPU: map[string]string{"p": "web", "q": "web"}}
		expect(0, false, map[string]link.Demand{"db": {Active: true, Requests: 1}, "brief": {Active: true}})
		expect(2*period, false, map[string]link.Demand{"db": {Active: true, Requests: 1}, "web": {CPU: 0.5}})

		locked(func() { connections = []routes.Connection{{ID: 4, WorkloadID: "late", Open: true}} })
		measured <- routes.Measured{Flows: true, Closings: 1}
		late := link.Demand{Active: true, Requests: 1}
		expect(0, false, map[string]link.Demand{"late": late, "web": {CPU: 0.5}})

		locked(func() { failure = errors.New("out of memory") })
		expect(period, true, map[string]link.Demand{"late": late})

		measured <- routes.Measured{Closings: 1}
		expect(period, false, none)
		locked(func() { calls = 0 })
		expect(time.Hour, false, none)
		locked(func() {
			if calls > 0 {
				t.Errorf("with nothing to measure, it counted or reported %d times", calls)
			}
		})
	})
}
