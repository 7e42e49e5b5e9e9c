package sim

import (
	"testing"
	"time"
	"unsafe"
)

// timeFields is the layout of a time.Time. With the top bit of wall set, ext is its monotonic reading.
type timeFields struct {
	wall     uint64
	ext      int64
	location *time.Location
}

// reading is what time.Now gives on a machine with these two clocks. Package time has no way to set them apart,
// and without the monotonic one control would take a step of the clock for time that has passed.
func reading(wall time.Time, uptime time.Duration) time.Time {
	now := time.Now()
	now = now.Add(wall.Sub(now))
	fields := (*timeFields)(unsafe.Pointer(&now))
	fields.ext, fields.location = int64(uptime), nil
	return now
}

func TestTheSimulatedClockHasTwoReadings(t *testing.T) {
	before, after := reading(epoch, time.Second), reading(epoch.Add(-time.Hour), 3*time.Second)
	if after.Sub(before) != 2*time.Second || !after.UTC().Equal(epoch.Add(-time.Hour)) {
		t.Fatalf("%v and %v are not two seconds apart, with the clock set back by an hour", before, after)
	}
}
