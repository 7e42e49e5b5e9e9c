// Package activity times how long pods go unused, for the workloads that stop such units.
package activity

import (
	"maps"
	"sync"
	"time"
)

// probeMemory is how long a probe's source port is kept. It is longer than the pause between two counts of connections.
const probeMemory = 30 * time.Second

// Clock is one pod's. Its zero value is ready for use, and it is safe for concurrent use.
//
// It is not journalled: a new agent cannot know what happened before it started, so its clocks start then.
type Clock struct {
	mu sync.Mutex
	// open counts the uses that have begun and not ended.
	open int
	// usedAt is when the pod was last known to be in use, and countedAt when the last count of its connections began.
	usedAt, countedAt time.Time
	// probes has the source ports of the node's own recent checks. It is nil unless the clock is watched.
	probes map[uint16]time.Time
}

// Begin counts the pod as in use until end is called, which must happen once.
func (c *Clock) Begin() (end func()) {
	c.add(1)
	return func() { c.add(-1) }
}

// Touch starts the clock again.
func (c *Clock) Touch() { c.add(0) }

func (c *Clock) add(uses int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open, c.usedAt = c.open+uses, time.Now()
}

// Unused is how long the pod is known to have gone unused. That ends at the last count, since a connection may have come after it.
func (c *Clock) Unused() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open > 0 || c.probes == nil {
		return 0
	}
	return max(0, c.countedAt.Sub(c.usedAt))
}

// Probed says that the node's connection from a port is a probe, and so no use of the pod.
func (c *Clock) Probed(port uint16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.probes != nil {
		c.probes[port] = time.Now()
	}
}

func (c *Clock) isProbe(port uint16) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, probed := c.probes[port]
	return probed
}

func (c *Clock) setWatched(watched bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.usedAt, c.probes = time.Now(), nil
	if watched {
		c.probes = map[uint16]time.Time{}
	}
}

// counted takes the result of a count of connections that began at a time.
func (c *Clock) counted(began time.Time, used bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countedAt = began
	if used {
		c.usedAt = time.Now()
	}
	maps.DeleteFunc(c.probes, func(_ uint16, at time.Time) bool { return began.Sub(at) > probeMemory })
}
