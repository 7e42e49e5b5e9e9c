package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// Garbage gathers between two collections up to what is live, but not past heapHeadroom, unless that is under minGCPercent of it.
	heapHeadroom = 64 << 20
	minGCPercent = 40
	// While collections come within busyPeriod of each other, busyHeadroom may gather however little is live.
	busyHeadroom = 32 << 20
	busyPeriod   = time.Second
)

// collectorPace suits the garbage collector to a service. A large cluster's state is long-lived, so doubling it would only waste memory.
// A small one would be collected every few dozen requests, so it borrows memory under load, and gives it back when the load ends.
type collectorPace struct {
	mutex sync.Mutex
	last  time.Time
	calm  *time.Timer
}

func paceCollector() {
	if os.Getenv("GOGC") == "" {
		new(collectorPace).adjust()
	}
}

func (p *collectorPace) adjust() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	live := max(4<<20, sample[0].Value.Uint64()) // the runtime scales a least heap of this size
	percent := min(100, max(minGCPercent, 100*heapHeadroom/live))
	if p.calm != nil {
		p.calm.Stop()
	}
	if time.Since(p.last) < busyPeriod && live < busyHeadroom {
		percent, p.calm = 100*busyHeadroom/live, time.AfterFunc(2*busyPeriod, debug.FreeOSMemory)
	}
	p.last = time.Now()
	debug.SetGCPercent(int(percent))
	runtime.AddCleanup(new([32]byte), (*collectorPace).adjust, p) // runs after the next collection
}
