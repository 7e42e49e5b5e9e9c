// Package loop has what a goroutine's loop waits for: a sleep, a wake-up and a back-off.
package loop

import (
	"context"
	"time"
)

// Sleep reports false if the context has ended, and returns as soon as it does.
func Sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(wait):
	}
	return ctx.Err() == nil
}

// Wake leaves a wake-up in a channel with room for one, unless one is there. It never waits.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// IsClosed reports, without waiting, whether a channel that nothing is sent on has been closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Earliest returns the first of some deadlines. The zero time means never.
func Earliest(deadlines ...time.Time) (first time.Time) {
	for _, t := range deadlines {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// Latest returns the last of some times, or zero.
func Latest(times ...time.Time) (last time.Time) {
	for _, t := range times {
		if t.After(last) {
			last = t
		}
	}
	return last
}
