package lifecycle

import (
	"time"

	"golang.org/x/sys/unix"
)

// clockSlack is how far the wall clock may move before the deadline in state.json follows it.
const clockSlack = 2 * time.Second

// Instant is nanoseconds since the machine booted. It means the same to every process,
// setting the clock does not move it, and no pod outlives it.
type Instant int64

func (i Instant) after(seconds int) Instant { return i + Instant(seconds)*Instant(time.Second) }

func (i Instant) sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Now is one moment on both clocks. Deadlines go by its Instant; Wall is for display.
type Now struct {
	Instant
	Wall time.Time
}

func (n Now) wallTime(at Instant) time.Time {
	return n.Wall.Add(at.sub(n.Instant)).UTC().Truncate(time.Millisecond)
}

// ReadClocks reads the machine's clocks.
func ReadClocks() Now {
	var boot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &boot) // it fails only for a clock that Linux lacks
	return Now{Instant(boot.Nano()), time.Now()}
}
