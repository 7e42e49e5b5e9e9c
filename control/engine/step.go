package engine

import (
	"cmp"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

type storeError struct{ answer *api.Error }

func (e storeError) Error() string { return e.answer.Error() }
func (e storeError) Unwrap() error { return e.answer }

// IsStoreError reports whether a command failed only because the store did not take its step. Nothing of the step remains.
func IsStoreError(err error) bool { return errors.As(err, new(storeError)) }

// Step runs commands, then the controllers, and commits. It gives each command's error.
// Tests with a clock of their own call it in place of Run.
func (e *Engine) Step(commands ...Command) []error {
	errs := make([]error, len(commands))
	if e.deposed != nil {
		return slices.Repeat([]error{e.deposed}, len(commands))
	}
	tx := e.tx
	tx.Now = e.config.Now()
	began := tx.Savepoint()
	for i, command := range commands {
		errs[i] = e.attempt(command)
	}
	e.trigger(tx.Since(began), nil, "")
	e.reconcile()

	objects, shown, err := tx.Seal(began, cmp.Or(e.config.KeepEvents, state.KeepEvents))
	if err == nil && len(objects) > 0 {
		err = e.store.Commit(objects)
	}
	if err != nil {
		tx.Rollback(began)
		// A refusal may rest on an earlier command's writes, so it does not stand either.
		shown, errs = nil, slices.Repeat([]error{e.failed(err)}, len(commands))
	}
	for _, queue := range e.queues {
		queue.endStep(err != nil, tx.Now)
	}
	e.publish(began, shown)
	return errs
}

// attempt runs a change whole or not at all.
func (e *Engine) attempt(change Command) (err error) {
	savepoint := e.tx.Savepoint()
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("control has a bug, and has undone the change that met it", "panic", cause, "stack", string(debug.Stack()))
			e.Metrics.panics.Add(1)
			err = api.Errorf(api.Internal, "control has a bug, and changed nothing; see its log")
		}
		if err != nil {
			e.tx.Rollback(savepoint)
		}
	}()
	return change(e.tx)
}

func (e *Engine) failed(cause error) error {
	e.Metrics.Failures.Inc()
	if errors.Is(cause, store.ErrLost) {
		e.deposed = api.Errorf(api.Unavailable, "%v; try again", cause)
		return e.deposed
	}
	slog.Error("control cannot write its store", "error", cause)
	return storeError{api.Errorf(api.Unavailable, "control cannot write its store: %v; check its disk or database, then try again", cause)}
}

func (e *Engine) publish(began db.Savepoint, shown []api.ObjectChange) {
	e.tx.Publish(func(snapshot *db.Snapshot) {
		e.committed.Store(snapshot)
		commit := Commit{View: state.View{Snapshot: snapshot}, Changes: e.tx.Since(began), Shown: shown, Now: e.config.Now()}
		e.observersWake = time.Time{}
		for _, observe := range e.config.Observers {
			e.observersWake = loop.Earliest(e.observersWake, observe(commit))
		}
	})
}

// Wake is when a step is next needed though no command comes, or zero.
func (e *Engine) Wake() time.Time {
	if e.deposed != nil {
		return time.Time{}
	}
	wake := e.observersWake
	for _, queue := range e.running() {
		wake = loop.Earliest(wake, queue.earliest)
	}
	return wake
}
