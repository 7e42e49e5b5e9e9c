package ingress

import (
	"slices"
	"sync/atomic"
	"time"
)

// LatencyBounds are the upper ends of Counts.Latencies.
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// Counts are of a route's answers.
type Counts struct {
	// Answers are by the first digit of their status, from 1xx to 5xx.
	Answers [5]uint64 `json:"answers"`
	// Latencies counts the times until an answer's header. Each is in one bucket, and the last has no bound.
	Latencies           [len(LatencyBounds) + 1]uint64 `json:"latencies"`
	LatencyMicroseconds uint64                         `json:"latency_microseconds"`
	// Failures counts the proxy's own answers of 502, by FailureCauses.
	Failures [len(FailureCauses)]uint64 `json:"failures,omitzero"`
}

// RouteCounts are the Counts of the route at one port of a workload.
type RouteCounts struct {
	WorkloadID string `json:"workload_id"`
	Port       string `json:"port"`
	Counts
}

type counters struct {
	answers             [5]atomic.Uint64
	latencies           [len(LatencyBounds) + 1]atomic.Uint64
	latencyMicroseconds atomic.Uint64
	failures            [len(FailureCauses)]atomic.Uint64
}

func (c *counters) count(status int, latency time.Duration) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], latency)
	c.answers[min(status/100, len(c.answers))-1].Add(1)
	c.latencies[bucket].Add(1)
	c.latencyMicroseconds.Add(uint64(latency.Microseconds()))
}

func (c *counters) take() (taken Counts) {
	take := func(counter *atomic.Uint64) uint64 {
		if counter.Load() == 0 { // most are, and a load costs far less than a swap
			return 0
		}
		return counter.Swap(0)
	}
	for i := range taken.Answers {
		taken.Answers[i] = take(&c.answers[i])
	}
	for i := range taken.Latencies {
		taken.Latencies[i] = take(&c.latencies[i])
	}
	for i := range c.failures {
		taken.Failures[i] = take(&c.failures[i])
	}
	taken.LatencyMicroseconds = take(&c.latencyMicroseconds)
	return taken
}

// TakeCounts gives what has been answered since its last call, in no order. It leaves out the routes that have answered nothing.
func (p *Proxy) TakeCounts() (all []RouteCounts) {
	p.table.mu.RLock()
	defer p.table.mu.RUnlock()
	for id, s := range p.table.services {
		for _, r := range s.routes {
			if counts := r.counters.take(); counts != (Counts{}) {
				all = append(all, RouteCounts{id, r.Port, counts})
			}
		}
	}
	return all
}
