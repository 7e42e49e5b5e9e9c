// Package engine runs control's one writing loop. Each step runs the commands that are queued and then the controllers that
// those concern, commits all of it in one transaction, and only then publishes and replies. It knows no kind of object.
package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const (
	maxBatch = 256
	// RetryDelay is how long work waits after the store has failed it.
	RetryDelay = time.Second
	// clockCheck bounds a sleep. Timers do not notice the wall clock being set, and schedules must.
	clockCheck = 10 * time.Second
)

// Store is where the state is kept.
type Store interface {
	state.Source
	Commit([]store.Object) error
}

// Command is one change. If it returns an error or panics, whatever it wrote is undone.
type Command func(*state.Tx) error

// Commit is a step that has ended.
type Commit struct {
	View state.View
	// Changes are the step's writes, and can be read only during the call. There are none if the store refused them.
	Changes db.Changes
	// Shown lists the objects that the API may now show differently.
	Shown []api.ObjectChange
	Now   time.Time
}

// Observer is called after each step, in the loop, before any command is answered. It must not wait.
// It returns when it needs a step though nothing else does, or zero. Its first Commit has the whole stored state as its changes.
type Observer func(Commit) (wake time.Time)

// Config is what an engine runs.
type Config struct {
	Controllers []Controller
	Observers   []Observer
	// KeepEvents, unless 0, replaces state.KeepEvents.
	KeepEvents int
	// Now and NewID replace the real clock and random ids.
	Now   func() time.Time
	NewID func() string
}

// Engine is safe for concurrent use, but for Step and Wake.
type Engine struct {
	Metrics Metrics

	config    Config
	store     Store
	requests  chan *request
	stopped   chan struct{}
	committed atomic.Pointer[db.Snapshot]

	// Only the loop uses these.
	tx            *state.Tx
	queues        []*workQueue
	observersWake time.Time
	lastStep      time.Time
	// deposed answers every command once the store has another writer.
	deposed error
}

type request struct {
	command Command
	view    state.View
	err     error
	done    chan struct{}
}

var errStopped = api.Errorf(api.Unavailable, "control is shutting down; try again when it is back")

// New loads the state. Run must follow, or else calls of Step.
func New(from Store, config Config) (*Engine, error) {
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.NewID == nil {
		config.NewID = state.RandomID
	}
	e := &Engine{
		Metrics: newMetrics(), config: config, store: from, requests: make(chan *request), stopped: make(chan struct{}),
		tx: state.NewTx(config.Now(), config.NewID),
	}
	if err := e.tx.Load(from); err != nil {
		return nil, err
	}
	for _, controller := range config.Controllers {
		e.queues = append(e.queues, newWorkQueue(controller))
	}
	e.trigger(e.tx.Since(0), nil, "")
	e.publish(0, nil)
	return e, nil
}

// View is the committed state. It never waits, and what it shows never changes.
func (e *Engine) View() state.View { return state.View{Snapshot: e.committed.Load()} }

// Update runs a command in the loop. It returns once the command and all that follows from it are durable, with the state as of then.
func (e *Engine) Update(ctx context.Context, command Command) (state.View, error) {
	r := &request{command: command, done: make(chan struct{})}
	select {
	case e.requests <- r:
		<-r.done
		return r.view, r.err
	case <-e.stopped:
	case <-ctx.Done():
	}
	return e.View(), errStopped
}

// UpdateUntilStored is Update for a command that has nobody to refuse: it is repeated for as long as the store fails.
func (e *Engine) UpdateUntilStored(ctx context.Context, command Command) error {
	for {
		_, err := e.Update(ctx, command)
		if !IsStoreError(err) || !loop.Sleep(ctx, RetryDelay) {
			return err
		}
	}
}

// Run is the loop. It returns when the context ends.
func (e *Engine) Run(ctx context.Context) {
	defer close(e.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var batch []*request
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case first := <-e.requests:
			batch = e.gather(first)
		}
		e.serve(batch)
		if wake := e.Wake(); wake.IsZero() {
			timer.Stop()
		} else {
			timer.Reset(min(time.Until(wake), clockCheck))
		}
	}
}

func (e *Engine) gather(first *request) []*request {
	batch := []*request{first}
	for len(batch) < maxBatch {
		select {
		case next := <-e.requests:
			batch = append(batch, next)
		default:
			return batch
		}
	}
	return batch
}

func (e *Engine) serve(batch []*request) {
	commands := make([]Command, len(batch))
	for i, r := range batch {
		commands[i] = r.command
	}
	began := time.Now()
	errs := e.Step(commands...)
	e.Metrics.Steps.Observe(time.Since(began).Seconds())
	for i, r := range batch {
		r.view, r.err = e.View(), errs[i]
		close(r.done)
	}
}
