// Package gcpace suits the garbage collector to a long-running service.
//
// A large cluster's state is long-lived, so letting the heap double between collections only wastes memory: with 1,000 nodes,
// control's resident memory passed 1,070 MiB without this package, against 645 MiB with it. A small heap would be collected every
// few dozen requests, so it may grow under load, and shrinks when the load ends. No fixed GOGC does both, and no GOMEMLIMIT fits
// every cluster.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// Between two collections the heap may grow by what is live, but by headroom at most, unless that is under minPercent of it.
	headroom   = 64 << 20
	minPercent = 40
	// While collections come within busyPeriod of each other, it may grow by busyHeadroom however little is live.
	busyHeadroom = 32 << 20
	busyPeriod   = time.Second
	// minHeap is the runtime's smallest heap goal, which it scales by GOGC too.
	minHeap = 4 << 20
)

// Start sets the collector's percentage after each collection, for the life of the process. It does nothing if GOGC is set.
func Start() {
	if os.Getenv("GOGC") == "" {
		new(pacer).adjust()
	}
}

type pacer struct {
	mutex sync.Mutex
	last  time.Time
	// idle returns memory to the system once the load has ended.
	idle *time.Timer
}

func (p *pacer) adjust() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	live := max(minHeap, readMetric("/gc/heap/live:bytes"))
	percent := min(100, max(minPercent, 100*headroom/live))
	if p.idle != nil {
		p.idle.Stop()
	}
	if time.Since(p.last) < busyPeriod && live < busyHeadroom {
		percent, p.idle = 100*busyHeadroom/live, time.AfterFunc(2*busyPeriod, debug.FreeOSMemory)
	}
	p.last = time.Now()
	debug.SetGCPercent(int(percent))
	runtime.AddCleanup(new([32]byte), (*pacer).adjust, p) // runs after the next collection
}

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
