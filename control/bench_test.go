package control_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"modernc.org/sqlite"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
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

// registerPause gives SQLite's later connections a function that waits for some milliseconds.
var registerPause = sync.OnceFunc(func() {
	sqlite.MustRegisterScalarFunction("pause", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		milliseconds := args[0].(int64)
		time.Sleep(time.Duration(milliseconds) * time.Millisecond)
		return nil, nil
	})
})

// writeSteadily changes units 80 times a second, from 16 clients, until stop says how many changes there were.
func (c *cluster) writeSteadily() (stop func() int64) {
	const clients, period = 16, 200 * time.Millisecond
	ctx, cancel := context.WithCancel(c.ctx)
	var writing sync.WaitGroup
	var writes atomic.Int64
	for i := range clients {
		key := fmt.Sprint("written-", i)
		writing.Go(func() {
			for next := time.Now().Add(period * time.Duration(i) / clients); loop.Sleep(ctx, time.Until(next)); next = next.Add(period) {
				start := api.UnitStart{UserData: jsontext.Value(fmt.Sprint(writes.Add(1)))}
				must.Get(client.Call(c.ctx, c.client, api.StartUnit, in("web", key), start))
			}
		})
	}
	return func() int64 {
		cancel()
		writing.Wait()
		return writes.Load()
	}
}

// BenchmarkReadDuringCommits shows whether reading a workload waits for the store.
func BenchmarkReadDuringCommits(b *testing.B) {
	registerPause()
	for _, milliseconds := range []int{0, 50} {
		b.Run(fmt.Sprint(milliseconds, "ms-commits"), func(b *testing.B) {
			c, _ := newSmallCluster(b) // in memory, where a sync is free
			c.deploy(workload{settings: `"replicas": 0`})
			c.alterStore(fmt.Sprintf(`CREATE TRIGGER slow BEFORE UPDATE ON leadership BEGIN SELECT pause(%d); END`, milliseconds))
			began, stop := time.Now(), c.writeSteadily()
			var reads []time.Duration
			for b.Loop() {
				asked := time.Now()
				c.get("web")
				reads = append(reads, time.Since(asked))
			}
			b.ReportMetric(float64(stop())/time.Since(began).Seconds(), "writes/s")
			slices.Sort(reads)
			b.ReportMetric(reads[len(reads)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(reads[len(reads)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
