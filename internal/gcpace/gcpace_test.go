package gcpace

import (
	"runtime"
	"testing"
	"time"
)

// This holds only while the runtime runs a cleanup after each collection, reports the live heap, and derives its goal from GOGC.
func TestTheHeapGoalFollowsWhatIsLive(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	await := func(what string, collect bool, growth uint64) {
		t.Helper()
		for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(time.Millisecond) {
			if collect {
				runtime.GC()
			}
			goal, live := readMetric("/gc/heap/goal:bytes"), readMetric("/gc/heap/live:bytes")
			if goal+minHeap/2 >= live+growth && goal <= live+growth+minHeap/2 {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s: %d MiB are live and the goal is %d MiB, not %d MiB more", what, live>>20, goal>>20, growth>>20)
			}
		}
	}
	for size, growth := range map[int]uint64{100 << 20: headroom, 200 << 20: 200 << 20 * minPercent / 100} {
		state := make([]byte, size)
		await("a large heap", true, growth)
		runtime.KeepAlive(state)
	}
	await("a small heap under load", true, busyHeadroom)
	await("a small heap after the load", false, minHeap)
}
