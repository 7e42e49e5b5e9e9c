package ingress

import (
	"context"
	"slices"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

const (
	// demandPeriod is the time over which requests in flight are averaged.
	demandPeriod = time.Second
	// demandPause lets callers that come together share a report.
	demandPause = 5 * time.Millisecond
)

// WatchDemand reports, by workload id, the demand on the services that are measured or hold requests, until the context ends.
// It does so at once when a request is held or ends a quiet time, and then once a period until all is quiet again. Call it once at a time.
func (p *Proxy) WatchDemand(ctx context.Context, report func(map[string]link.Demand)) {
	before, began := p.watchedLoads(), time.Now()
	var means map[string]float64
	for {
		loads, now := p.watchedLoads(), time.Now()
		if elapsed := now.Sub(began); elapsed >= demandPeriod {
			means = meansInFlight(before, loads, elapsed)
			before, began = loads, now
		}
		demands := describeDemand(before, loads, means)
		report(demands)
		requested, period := p.requested, (<-chan time.Time)(nil)
		if len(demands) > 0 {
			requested, period = nil, time.After(demandPeriod-now.Sub(began))
		}
		if !loop.Sleep(ctx, demandPause) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-p.holding:
		case <-period:
		case <-requested:
		}
		if len(demands) == 0 { // the quiet time is no part of a mean
			began = time.Now()
		}
	}
}

func (p *Proxy) watchedLoads() map[string]Load {
	return p.loads(func(s *service) bool { return s.watched.Load() })
}

func meansInFlight(before, after map[string]Load, elapsed time.Duration) map[string]float64 {
	means := map[string]float64{}
	for id, load := range after {
		if busy := load.Busy - before[id].Busy; busy > 0 {
			means[id] = float64(busy) / float64(elapsed)
		}
	}
	return means
}

func describeDemand(before, loads map[string]Load, means map[string]float64) map[string]link.Demand {
	demands := map[string]link.Demand{}
	for id, load := range loads {
		if load.Open == 0 && load.Busy == before[id].Busy && means[id] == 0 {
			continue
		}
		d, unnamed := link.Demand{Active: true, Requests: means[id]}, load.Held
		for key, unit := range load.Units {
			if unit.Held > 0 {
				d.HeldUnits, unnamed = append(d.HeldUnits, key), unnamed-unit.Held
			}
		}
		slices.Sort(d.HeldUnits)
		d.Held = unnamed > 0
		demands[id] = d
	}
	return demands
}
