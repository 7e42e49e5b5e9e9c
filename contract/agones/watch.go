package agones

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/internal/loop"
)

const (
	// watchBacklog is how many states wait for a slow watcher. Past it, the oldest are dropped.
	watchBacklog = 8
	// readTimeout is how long a read waits for the agent before it gives the last state.
	readTimeout = 500 * time.Millisecond
)

// watchers passes each state to the open watches. A gameServer never changes once it is published.
type watchers struct {
	mu      sync.Mutex
	latest  *gameServer
	streams map[chan *gameServer]bool
}

func (w *watchers) last() *gameServer {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}

func (w *watchers) publish(next *gameServer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.latest != nil && sameButForVersion(*w.latest, *next) {
		return
	}
	w.latest = next
	for stream := range w.streams {
		if len(stream) == cap(stream) {
			select {
			case <-stream:
			default:
			}
		}
		stream <- next
	}
}

func sameButForVersion(a, b gameServer) bool {
	a.ObjectMeta.ResourceVersion = b.ObjectMeta.ResourceVersion
	return reflect.DeepEqual(a, b)
}

// open gives a stream that starts with the latest state.
func (w *watchers) open() (stream chan *gameServer, closeStream func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	stream = make(chan *gameServer, watchBacklog)
	if w.latest != nil {
		stream <- w.latest
	}
	if w.streams == nil {
		w.streams = map[chan *gameServer]bool{}
	}
	w.streams[stream] = true
	return stream, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.streams, stream)
	}
}

// follow publishes each state of the contract, until the context ends.
func (b *bridge) follow(ctx context.Context) {
	for {
		_, _ = b.unit.Await(ctx, func(state sdk.State) bool { // an error is the context's, or is worth another try
			b.watchers.publish(b.describe(state))
			return false
		})
		if !loop.Sleep(ctx, time.Second) {
			return
		}
	}
}

// watch sends the present state and then each change, until that fails or the context ends.
func (b *bridge) watch(ctx context.Context, send func(*gameServer) error) error {
	stream, closeStream := b.watchers.open()
	defer closeStream()
	for {
		select {
		case next := <-stream:
			if err := send(next); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// getGameServer asks the contract, since a player may arrive before follow has heard of the allocation.
func (b *bridge) getGameServer(ctx context.Context, _ empty) (*gameServer, error) {
	for {
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		state, err := b.unit.State(reading)
		timedOut := reading.Err() != nil && ctx.Err() == nil
		cancel()
		switch last := b.watchers.last(); {
		case err == nil:
			return b.describe(state), nil
		case !timedOut:
			return nil, err
		case last != nil:
			return last, nil
		}
	}
}
