package loop

import "time"

// Backoff is a wait that doubles with each failure in a row, from First up to Max.
type Backoff struct{ First, Max time.Duration }

// After is the wait after so many failures. There is none before the first.
func (b Backoff) After(failures int) time.Duration {
	if failures < 1 {
		return 0
	}
	wait := b.First
	for ; failures > 1 && wait < b.Max; failures-- {
		wait *= 2
	}
	return min(wait, b.Max)
}
