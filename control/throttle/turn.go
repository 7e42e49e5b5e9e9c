package throttle

import (
	"context"
	"time"

	"github.com/zero/zero/schemas/api"
)

// Work is a kind of costly work.
type Work int

// The kinds of work.
const (
	// Compute takes the processor: a plan, a list or decoding a large body.
	Compute Work = iota
	// Transfer takes memory, disk or outgoing connections for as long as the network makes it.
	Transfer
	// Commit takes the engine, whose one queue all tokens share.
	Commit
	kindsOfWork
)

// Turn is one request's place among its token's. It does one kind of work at a time, so requests never wait for each other in a circle.
type Turn struct {
	accounts []*account
	work     Work
	// taken is how many of the accounts have given it a turn at that work.
	taken int
}

// Count counts the request toward its caller's rate, or refuses it.
func (t *Turn) Count(now time.Time) error {
	for _, a := range t.accounts {
		if !a.requests.AllowN(now, 1) {
			return api.Errorf(api.RateLimited, "%s may make %d requests a second; try again", a.owner, a.requests.Burst())
		}
	}
	return nil
}

// Take ends the request's turn at any other work, and waits for one at this. It fails only when the context ends.
func (t *Turn) Take(ctx context.Context, work Work) error {
	if t.work != work {
		t.End()
		t.work = work
	}
	for _, a := range t.accounts[t.taken:] {
		select {
		case a.turns[work] <- struct{}{}:
			t.taken++
		case <-ctx.Done():
			t.End()
			return context.Cause(ctx)
		}
	}
	return nil
}

// End gives up the request's turn, if it has one.
func (t *Turn) End() {
	for _, a := range t.accounts[:t.taken] {
		<-a.turns[t.work]
	}
	t.taken = 0
}
