package control_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/zero/zero/internal/must"
)

// deployMany plans and applies new workloads from 16 clients.
func (c *cluster) deployMany(count int) {
	var next atomic.Int64
	var clients sync.WaitGroup
	for range 16 {
		clients.Go(func() {
			for i := next.Add(1); i <= int64(count); i = next.Add(1) {
				c.deploy(workload{name: fmt.Sprint("stored-", i), settings: `"replicas": 0`})
			}
		})
	}
	clients.Wait()
}

func BenchmarkPlanAndApply(b *testing.B) {
	c := newCluster(b)
	b.ResetTimer()
	c.deployMany(b.N)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "workloads/s")
}

func BenchmarkPlan(b *testing.B) {
	for _, stored := range []int{10, 10_000} {
		b.Run(fmt.Sprint(stored, "-stored"), func(b *testing.B) {
			c := newCluster(b)
			c.addNode("a")
			c.deployMany(stored)
			for b.Loop() {
				must.Get(c.plan(workload{name: "stored-1", container: `"args": ["new"]`}))
			}
		})
	}
}
