// Package demand sums up the load that a node sees on the services that scale or wake, for control.
package demand

import (
	"math"
	"reflect"
	"slices"
	"sync"

	"github.com/zero/zero/schemas/link"
)

// Meter keeps the latest word of each source, and reports their sum whenever it changes. It is safe for concurrent use.
type Meter struct {
	report func(link.Demands)

	mu      sync.Mutex
	sources map[string]map[string]link.Demand
	// complete means that connections have been counted, and that the last count worked.
	complete bool
	reported *link.Demands
}

// NewMeter reports nothing until a source does.
func NewMeter(report func(link.Demands)) *Meter {
	return &Meter{report: report, sources: map[string]map[string]link.Demand{}}
}

// Set replaces what a source sees, by workload id.
func (m *Meter) Set(source string, demands map[string]link.Demand) {
	m.change(func() {
		m.sources[source] = demands
		if len(demands) == 0 {
			delete(m.sources, source)
		}
	})
}

func (m *Meter) setComplete(complete bool) { m.change(func() { m.complete = complete }) }

func (m *Meter) change(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	if next := (link.Demands{Workloads: m.sum(), Partial: !m.complete}); !reflect.DeepEqual(&next, m.reported) {
		m.reported = &next
		m.report(next)
	}
}

const (
	// maxWorkloads, maxLoad and maxNameBytes keep a report within what control takes, whatever a proxy says.
	maxWorkloads = 50_000
	maxLoad      = 1e9
	maxNameBytes = 253
)

func (m *Meter) sum() map[string]link.Demand {
	sums, keys := map[string]link.Demand{}, 0
	for _, demands := range m.sources {
		for id, d := range demands {
			sum, known := sums[id]
			if !known && (len(sums) == maxWorkloads || len(id) > maxNameBytes) {
				continue
			}
			sum.Active, sum.Held = sum.Active || d.Active, sum.Held || d.Held
			sum.Requests, sum.CPU = sum.Requests+rounded(d.Requests), sum.CPU+rounded(d.CPU)
			for _, key := range d.HeldUnits {
				if keys < maxWorkloads && len(sum.HeldUnits) < link.MaxHeldUnits && len(key) <= maxNameBytes {
					sum.HeldUnits, keys = append(sum.HeldUnits, key), keys+1
				}
			}
			slices.Sort(sum.HeldUnits)
			sums[id] = sum
		}
	}
	return sums
}

// rounded keeps a load that hardly changes from being reported again and again.
func rounded(load float64) float64 { return math.Round(min(max(load, 0), maxLoad)*100) / 100 }
