package engine

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics measures the loop.
type Metrics struct {
	Steps    prometheus.Histogram
	Failures prometheus.Counter
}

func newMetrics() Metrics {
	return Metrics{
		Steps: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "zero_control_step_seconds", Help: "How long control took to decide and commit a batch.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 8),
		}),
		Failures: prometheus.NewCounter(prometheus.CounterOpts{Name: "zero_control_store_failures_total",
			Help: "Batches that the store did not take."}),
	}
}

func (e *Engine) measuredStep(batch []*request) error {
	began := time.Now()
	err := e.step(batch)
	e.Metrics.Steps.Observe(time.Since(began).Seconds())
	if err != nil {
		e.Metrics.Failures.Inc()
	}
	return err
}
