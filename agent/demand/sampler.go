package demand

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/link"
)

const period = time.Second

// Sampler feeds a meter from the kernel and the keeper. It has no timer while nothing is measured.
type Sampler struct {
	Meter *Meter
	// Measured and Connections are those of routes.Routes.
	Measured    <-chan routes.Measured
	Connections func() ([]routes.Connection, error)
	// CPU gives, for each container of a pod, the seconds that it has run, divided by its limit in cores.
	CPU func(pod string) []float64
	// Waits is hold.Waits.Next, in the keeper.
	Waits func(ctx context.Context, known map[string]link.Demand) (map[string]link.Demand, error)

	// seen holds the connections of the last count, and used the last reading of each pod's CPU.
	seen      map[uint32]bool
	nextCount time.Time
	used      map[string][]float64
	usedAt    time.Time
}

// Run works until the context ends.
func (s *Sampler) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	var measured routes.Measured
	var tick <-chan time.Time
	var stopWatching context.CancelFunc
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			return
		case next := <-s.Measured:
			if first || next.Closings != measured.Closings || !next.Flows {
				s.count(next.Flows)
			}
			measured = next
		case <-tick:
			tick = nil
			s.readCPU(measured.CPU)
			if !time.Now().Before(s.nextCount) {
				s.count(measured.Flows)
			}
		}
		if tick == nil && (measured.Flows || len(measured.CPU)+len(s.used) > 0) {
			tick = time.After(period)
		}
		switch {
		case measured.Holds && stopWatching == nil:
			stopWatching = s.startWatching(ctx, &watching)
		case !measured.Holds && stopWatching != nil:
			stopWatching()
			watching.Wait()
			stopWatching = nil
		}
	}
}

// startWatching follows the callers that wait in the keeper.
func (s *Sampler) startWatching(ctx context.Context, watching *sync.WaitGroup) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	watching.Go(func() {
		var waits map[string]link.Demand
		for ctx.Err() == nil {
			var err error
			waits, err = s.Waits(ctx, waits)
			s.Meter.Set("keeper", waits)
			if err != nil {
				loop.Sleep(ctx, period)
			}
		}
		s.Meter.Set("keeper", nil)
	})
	return stop
}

// count finds a service active if it has an open connection, or one that has come since the last count.
func (s *Sampler) count(wanted bool) {
	var connections []routes.Connection
	if wanted {
		began := time.Now()
		var err error
		connections, err = s.Connections()
		s.nextCount = time.Now().Add(nft.PauseAfterFlows(time.Since(began)))
		if err != nil {
			slog.Warn("cannot count connections, so no service scales down", "error", err)
			s.nextCount = time.Now().Add(nft.MaxFlowsPause)
			s.Meter.setComplete(false)
			return
		}
	}
	demands, seen := map[string]link.Demand{}, make(map[uint32]bool, len(connections))
	for _, c := range connections {
		seen[c.ID] = true
		if !c.Open && s.seen[c.ID] {
			continue
		}
		d := link.Demand{Active: true, Requests: demands[c.WorkloadID].Requests}
		if c.Open && !c.Held {
			d.Requests++
		}
		demands[c.WorkloadID] = d
	}
	s.seen = seen
	s.Meter.Set("connections", demands)
	s.Meter.setComplete(true)
}

// readCPU takes a pod's share to be that of its busiest container, so that an idle sidecar hides nothing.
func (s *Sampler) readCPU(pods map[string]string) {
	now, used, demands := time.Now(), make(map[string][]float64, len(pods)), map[string]link.Demand{}
	for pod, workload := range pods {
		used[pod] = s.CPU(pod)
		share := 0.0
		for i := range min(len(used[pod]), len(s.used[pod])) {
			share = max(share, (used[pod][i]-s.used[pod][i])/now.Sub(s.usedAt).Seconds())
		}
		demands[workload] = link.Demand{CPU: demands[workload].CPU + min(share, 1)}
	}
	s.used, s.usedAt = used, now
	s.Meter.Set("cpu", demands)
}
