package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// heapHeadroom is how much garbage may gather between two collections, unless that is under minGCPercent of what is live.
	heapHeadroom = 64 << 20
	minGCPercent = 40
)

// paceCollector has a large heap collected before it doubles. A large cluster's state is long-lived, so doubling would only waste memory.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(min(100, max(minGCPercent, 100*heapHeadroom/max(1, live[0].Value.Uint64())))))
	runtime.AddCleanup(new([32]byte), func(struct{}) { paceCollector() }, struct{}{}) // runs after the next collection
}

// ballast is never touched, so it takes no memory. With a small state, the collector would otherwise run every few dozen requests.
func ballast() []byte { return make([]byte, 12<<20) }
