package agones

import (
	"context"
	"time"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// pingInterval is the least time between two health signals. A server may ping with each frame.
const pingInterval = 250 * time.Millisecond

// become moves the server to another state. Leave ends the present one, and a server that was not ready yet then says that it is.
func (b *bridge) become(ctx context.Context, leave func(sdk.State) error) (empty, error) {
	select {
	case b.changing <- struct{}{}:
		defer func() { <-b.changing }()
	case <-ctx.Done():
		return empty{}, ctx.Err()
	}
	state, err := b.unit.State(ctx)
	if err == nil {
		err = leave(state)
	}
	if err == nil && !state.Ready {
		_, err = b.unit.Ready(ctx)
	}
	if api.Is(err, api.Conflict) {
		// Agones ignores what a server says once it is being deleted.
		if now, readErr := b.unit.State(ctx); readErr == nil && isStopping(now) {
			return empty{}, nil
		}
	}
	return empty{}, err
}

// ready also ends an allocation or a reservation, which the contract's own ready does not.
func (b *bridge) ready(ctx context.Context, _ empty) (empty, error) {
	return b.become(ctx, func(state sdk.State) (err error) {
		if state.Allocation == nil && (state.Busy || state.Allocating) {
			state, err = b.unit.Idle(ctx)
			// An allocation that the server asked for may have come meanwhile. One that a caller has just made must stay.
			if err != nil || state.Allocation != nil && !state.Allocation.Self {
				return err
			}
		}
		if state.Allocation != nil {
			_, err = b.unit.ReleaseKeepingCounts(ctx, state.Allocation.Generation)
		}
		if api.Is(err, api.Conflict) { // it is over already
			return nil
		}
		return err
	})
}

func (b *bridge) allocate(ctx context.Context, _ empty) (empty, error) {
	return b.become(ctx, func(sdk.State) error {
		_, err := b.unit.AllocateSelf(ctx)
		return err
	})
}

// reserve takes a time that is not positive, or longer than a reservation can be, for no end.
func (b *bridge) reserve(ctx context.Context, d duration) (empty, error) {
	if d.Seconds < 0 || d.Seconds > unit.MaxReserveSeconds {
		d.Seconds = 0
	}
	return b.become(ctx, func(state sdk.State) error {
		generation := 0
		if state.Allocation != nil {
			generation = state.Allocation.Generation
		}
		_, err := b.unit.Reserve(ctx, int(d.Seconds), generation)
		return err
	})
}

func (b *bridge) shutdown(ctx context.Context, _ empty) (empty, error) {
	_, err := b.unit.Shutdown(ctx)
	if api.Is(err, api.Conflict) { // the pod has ended
		err = nil
	}
	return empty{}, err
}

// ping never waits, so that a game's loop does not stall while the agent is away.
func (b *bridge) ping() { loop.Wake(b.pings) }

func (b *bridge) forwardPings(ctx context.Context) {
	for {
		select {
		case <-b.pings:
			_, _ = b.unit.Healthy(ctx) // it tries until the pod has ended
			loop.Sleep(ctx, pingInterval)
		case <-ctx.Done():
			return
		}
	}
}
