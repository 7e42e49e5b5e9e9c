package sdk

import (
	"context"

	"github.com/zero/zero/schemas/unit"
)

// AllocateSelf takes the unit out of its pool, for a match that no caller of Zero's has made. The unit is protected at once,
// and its state says Allocating until the allocation arrives. Take no work after an api.Conflict.
func (u *Unit) AllocateSelf(ctx context.Context) (State, error) {
	return u.signal(ctx, unit.Allocate, nil)
}

// Reserve is a Busy that ends after some seconds, unless those are 0, or with AllocateSelf.
// It ends the allocation of a generation, and any other allocation is an api.Conflict.
func (u *Unit) Reserve(ctx context.Context, seconds, generation int) (State, error) {
	return u.signal(ctx, unit.Reserve, map[string]int{"seconds": seconds, "generation": generation})
}

// ReleaseKeepingCounts is Release, but leaves the counters and lists that callers took from as they are.
func (u *Unit) ReleaseKeepingCounts(ctx context.Context, generation int) (State, error) {
	return u.signal(ctx, unit.Release, unit.SignalRequest{Generation: generation, KeepCounts: true})
}

// Healthy says that the process works. With policy.health, call it in each period.
func (u *Unit) Healthy(ctx context.Context) (State, error) {
	return u.signal(ctx, unit.Health, nil)
}
