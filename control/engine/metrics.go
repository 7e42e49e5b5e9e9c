package engine

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics measures the loop.
type Metrics struct {
	Steps    prometheus.Histogram
	Failures prometheus.Counter
	Panics   prometheus.CounterFunc

	panics *atomic.Int64
}

// Panicked reports whether a command or a controller ever has.
func (m Metrics) Panicked() bool { return m.panics.Load() > 0 }

func newMetrics() Metrics {
	panics := new(atomic.Int64)
	return Metrics{
		panics: panics,
		Steps: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "zero_control_step_seconds", Help: "How long control took to decide and commit a batch.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 8),
		}),
		Failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "zero_control_store_failures_total", Help: "Batches that the store did not take.",
		}),
		Panics: prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "zero_control_panics_total", Help: "Changes that met a bug in control, and were undone.",
		}, func() float64 { return float64(panics.Load()) }),
	}
}
