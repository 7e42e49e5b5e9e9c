// Package engine owns the live state. One loop takes what is queued, decides, commits all of it
// in one transaction, and only then publishes and replies. It never waits on an agent or a registry.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/routing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

const (
	maxBatch = 256
	// retryDelay paces the loop's own work while the store fails.
	retryDelay = time.Second
)

// Store is where the state is kept.
type Store interface {
	state.Source
	Commit([]store.Object) error
	Position() link.Position
	Lacks(link.Position) (since time.Time, lacks bool)
}

// Engine is safe for concurrent use.
type Engine struct {
	// Patience may be changed before Run.
	Patience reconcile.Patience
	Metrics  Metrics

	store    Store
	requests chan *request
	stopped  chan struct{}
	watchers watchers
	// tokens is a copy of the committed ones, so that checking a token never waits for a commit.
	tokens atomic.Pointer[map[string]state.Token]

	// mutex is held from the first change of a batch to its commit, so that no reader sees what may yet be lost.
	mutex  sync.RWMutex
	state  *state.State // nil while it cannot be loaded
	feeds  map[string]*Feed
	routes *routing.Table
	// changing is held too, but not while the store commits unsaved.
	changing sync.RWMutex
	unsaved  *state.Changes

	// KeepEvents, unless 0, replaces state.KeepEvents. Set it before Run.
	KeepEvents int

	// Only the loop uses these.
	reloaded chan struct{}
	alarms   alarms
	boot     string
	versions int
	// outdated has the state loaded afresh once this batch is committed.
	outdated bool
	// deposed answers every change once the store has another writer.
	deposed error
}

type request struct {
	change func(*state.State, state.Moment) error
	err    error
	done   chan struct{}
}

var (
	errStopped  = api.Errorf(api.Unavailable, "control is shutting down; try again when it is back")
	errUnloaded = api.Errorf(api.Unavailable, "control cannot read its store; see its log")
)

// New loads the state. Run must follow.
func New(from Store) (*Engine, error) {
	e := &Engine{
		store: from, requests: make(chan *request), stopped: make(chan struct{}), feeds: map[string]*Feed{},
		boot: state.Present().NewID()[:8], Patience: reconcile.DefaultPatience, Metrics: newMetrics(),
	}
	return e, e.load()
}

// unload ends what depends on the state. What agents had reported is gone with it, so their sessions end, and they report afresh.
func (e *Engine) unload() {
	for name, feed := range e.feeds {
		close(feed.ended)
		delete(e.feeds, name)
	}
	if e.reloaded != nil {
		close(e.reloaded)
	}
	e.alarms, e.reloaded = alarms{}, make(chan struct{})
	e.outdated = false
	e.watchers.notifyAll()
}

// load starts from what is stored.
func (e *Engine) load() (err error) {
	e.unload()
	defer e.watchers.notifyAll()
	e.state, err = state.Load(e.store, time.Now())
	if err == nil {
		e.tokens.Store(new(maps.Clone(e.state.Tokens)))
		e.routes = routing.New(e.state, time.Now())
		for _, n := range e.state.Nodes {
			n.SilentSince = time.Now() // none could be heard while a large state was loading
		}
	}
	return err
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
		err := e.measuredStep(batch)
		for _, r := range batch {
			if err != nil {
				r.err = err
			}
			close(r.done)
		}
		if err != nil {
			timer.Reset(retryDelay)
		} else {
			e.alarms.arm(timer)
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

func (e *Engine) step(batch []*request) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.changing.Lock()
	defer e.changing.Unlock()
	if e.deposed != nil {
		return e.deposed
	}
	if e.state == nil && !e.reload() {
		return errUnloaded
	}
	at := state.Present()
	e.state.Now, e.state.KeepEvents = at.Now, cmp.Or(e.KeepEvents, state.KeepEvents)
	for _, r := range batch {
		r.err = r.change(e.state, at)
	}
	reconciled := e.decide(at)
	changes := e.state.TakeChanges()
	err := e.commit(&changes)
	if errors.Is(err, store.ErrLost) {
		e.unload()
		e.state, e.deposed = nil, api.Errorf(api.Unavailable, "%v; try again", err)
		return e.deposed
	}
	if err != nil {
		slog.Error("control cannot write its store", "error", err)
		e.reload()
		return api.Errorf(api.Unavailable, "control cannot write its store: %v; check its disk or database, then try again", err)
	}
	e.publish(changes, reconciled)
	if e.outdated {
		e.reload()
		e.alarms.earliest = at.Now // what was loaded has yet to be looked at
	}
	return nil
}

func (e *Engine) commit(changes *state.Changes) error {
	e.unsaved = changes
	e.changing.Unlock()
	defer func() {
		e.changing.Lock()
		e.unsaved = nil
	}()
	objects, err := changes.Objects()
	if err != nil || len(objects) == 0 {
		return err
	}
	return e.store.Commit(objects)
}

func (e *Engine) reload() bool {
	err := e.load()
	if err != nil {
		slog.Error("control cannot read its store", "error", err)
	}
	return err == nil
}

// decide reconciles what has been touched or has come due, until nothing is left.
func (e *Engine) decide(at state.Moment) (reconciled []*state.Workload) {
	if e.held() {
		e.alarms = alarms{}
		return nil
	}
	e.alarms.ring(e.state, at.Now, e.Patience)
	for dirty := e.state.TakeDirty(); len(dirty) > 0; dirty = e.state.TakeDirty() {
		for _, w := range dirty {
			e.alarms.set(w, reconcile.Workload(e.state, w, at))
			w.Soon = false
			e.state.Changed(w)
		}
		reconciled = append(reconciled, dirty...)
	}
	for _, w := range e.state.ChangedWorkloads() {
		allocate.Settle(e.state, w, at)
		if w.Soon && !w.Deleting {
			e.alarms.soon(w, at.Now)
		}
	}
	return reconciled
}

func (e *Engine) publish(changes state.Changes, reconciled []*state.Workload) {
	for _, node := range changes.Nodes {
		if f := e.feeds[node]; f != nil && e.state.Nodes[node] != f.record {
			f.close()
		}
	}
	now := time.Now()
	e.routes.Update(reconciled, changes.Nodes, now)
	var overdue []*state.Pod
	overdue, e.alarms.hold = e.routes.Expire(now)
	e.release(overdue)
	for node, pods := range changes.Pods {
		e.feeds[node].note(pods)
	}
	for _, node := range changes.Nodes {
		e.feeds[node].noteNode()
	}
	for _, operation := range changes.Operations {
		e.feeds[operation.Node].noteOperations()
		e.watchers.notify(operation.Path())
	}
	if len(changes.Tokens) > 0 {
		e.tokens.Store(new(maps.Clone(e.state.Tokens)))
	}
	for _, hash := range changes.Tokens {
		e.watchers.notify(hash)
	}
	e.versions++
	version := e.boot + "-" + strconv.Itoa(e.versions)
	for _, w := range changes.Workloads {
		w.Version = version
		e.watchers.notify(w.Path())
	}
	for _, key := range changes.Keys {
		e.watchers.notify(key)
	}
	for _, reply := range changes.Replies {
		reply()
	}
}

// Reloaded is closed when the state is replaced by what is stored, and all that only its memory held is lost. Call it in a change.
func (e *Engine) Reloaded() <-chan struct{} { return e.reloaded }

// release tells their nodes of pods that were held for other nodes.
func (e *Engine) release(pods []*state.Pod) {
	for _, pod := range pods {
		e.feeds[pod.Node].note([]string{pod.ID})
	}
}

// Write runs a change in the loop, and returns once it and all that follows from it are durable.
// A change that returns an error must have left the state alone.
func (e *Engine) Write(ctx context.Context, change func(*state.State, state.Moment) error) error {
	r := &request{change: withAudit(ctx, change), done: make(chan struct{})}
	select {
	case e.requests <- r:
		<-r.done
		return r.err
	case <-e.stopped:
		return errStopped
	case <-ctx.Done():
		return errStopped
	}
}

// Read shows the committed state to a function, which must not change it or keep what can change.
func (e *Engine) Read(read func(*state.State) error) error {
	e.mutex.RLock()
	defer e.mutex.RUnlock()
	if e.state == nil {
		return errUnloaded
	}
	return read(e.state)
}

// Preview is Read for the plan of the workload at a path. It does not wait for a commit that stores only other
// workloads, so it may see of those what is then lost. An apply checks again whatever depends on them.
func (e *Engine) Preview(path string, read func(*state.State) error) error {
	e.changing.RLock()
	if e.state == nil || e.unsaved != nil && !e.unsaved.OnlyOfOthers(path) {
		e.changing.RUnlock()
		return e.Read(read)
	}
	defer e.changing.RUnlock()
	return read(e.state)
}

// Token finds a committed token by its hash.
func (e *Engine) Token(hash string) (state.Token, bool) {
	token, ok := (*e.tokens.Load())[hash]
	return token, ok
}

// Watch gives a channel that receives when what a key names may have changed: a workload's path, or a token's hash.
// Watch first and read after, and no change is missed.
func (e *Engine) Watch(key string) (changed <-chan struct{}, stop func()) { return e.watchers.add(key) }
