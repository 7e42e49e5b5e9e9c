// Package loop has the two things that a goroutine's loop waits for: time, and a wake-up.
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
