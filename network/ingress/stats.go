package ingress

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// LatencyBounds are the upper ends of RouteStats.Latencies.
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// RouteStats counts what a route has answered since the proxy started.
type RouteStats struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Port      string `json:"port"`
	// Answers are by the first digit of their status, from 1xx to 5xx.
	Answers [5]uint64 `json:"answers"`
	// Latencies counts the times until an answer's header. Each is in one bucket, and the last has no bound.
	Latencies  [len(LatencyBounds) + 1]uint64 `json:"latencies"`
	LatencySum time.Duration                  `json:"latency_sum,format:nano"`
}

// Access is one line of the access log. A client chose its text, so escape that before it is shown.
type Access struct {
	Namespace, Workload string
	Client              netip.Addr
	Method, Host        string
	// Path has no query, since queries hold tokens.
	Path     string
	Status   int
	Bytes    int64
	Duration time.Duration
}

type counters struct {
	answers    [5]atomic.Uint64
	latencies  [len(LatencyBounds) + 1]atomic.Uint64
	latencySum atomic.Int64
}

func (c *counters) count(status int, latency time.Duration) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], latency)
	c.answers[min(status/100, len(c.answers))-1].Add(1)
	c.latencies[bucket].Add(1)
	c.latencySum.Add(int64(latency))
}

// Stats lists every route, in no order.
func (p *Proxy) Stats() (all []RouteStats) {
	p.table.mu.RLock()
	defer p.table.mu.RUnlock()
	for _, s := range p.table.services {
		for _, r := range s.routes {
			stats := RouteStats{Namespace: r.namespace, Workload: r.workload, Port: r.Port,
				LatencySum: time.Duration(r.counters.latencySum.Load())}
			for i := range stats.Answers {
				stats.Answers[i] = r.counters.answers[i].Load()
			}
			for i := range stats.Latencies {
				stats.Latencies[i] = r.counters.latencies[i].Load()
			}
			all = append(all, stats)
		}
	}
	return all
}
