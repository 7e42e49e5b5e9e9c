// Package backuprun takes, checks, prunes and restores the backups in a target. Only control has the target's credentials:
// it serves a node the one repository that a call needs, for as long as the call lasts.
package backuprun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/restic"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/strict"
)

// ScratchFolder, in control's directory, holds restic's temporary files.
const ScratchFolder = "backup-scratch"

// Config is what a runner needs of control.
type Config struct {
	Engine *engine.Engine
	Vault  *auth.Vault
	// Dir is control's.
	Dir string
	// Call makes a call to a node, and waits for its result. Output gets what it prints on either channel.
	Call func(ctx context.Context, node string, call link.Call, output io.Writer) (api.Result, error)
	// WriteStore writes control's store and images, as `zero backup create` does.
	WriteStore func(io.Writer) error
}

// Runner does one task at a time, and any number of restores.
type Runner struct {
	// Config must be set before any method but Observe is called.
	Config

	changed  chan struct{}
	restores chan func(context.Context)
	stopped  chan struct{}
	// progress gives that of the task under way.
	progress atomic.Pointer[func() string]
	// setting is held while a target is being set.
	setting sync.Mutex

	mu sync.Mutex
	// opened is the target of the link whose Sealed is sealed.
	opened *target.Target
	sealed string
	passes map[string]pass
	// readers counts the restores from each repository, and is -1 while it is pruned.
	readers map[string]int
}

// New makes a runner, whose Observe must be given to the engine.
func New() *Runner {
	return &Runner{
		changed: make(chan struct{}, 1), restores: make(chan func(context.Context)), stopped: make(chan struct{}),
		passes: map[string]pass{}, readers: map[string]int{},
	}
}

// Observe is the runner's engine.Observer.
func (r *Runner) Observe(commit engine.Commit) (never time.Time) {
	if len(backupplan.Setups.Writes(commit.Changes)) > 0 {
		loop.Wake(r.changed)
	}
	return never
}

func (r *Runner) scratch() string { return r.Dir + "/" + ScratchFolder }

// Run works until the context ends. The next control process takes up a task that is under way then.
func (r *Runner) Run(ctx context.Context) {
	if err := os.RemoveAll(r.scratch()); err != nil {
		slog.Warn("cannot remove what an earlier backup has left", "error", err)
	}
	var working sync.WaitGroup
	defer working.Wait()
	defer close(r.stopped)
	working.Go(func() { r.restorePending(ctx) })
	current, stop, done := "", func() {}, make(chan struct{})
	close(done)
	for {
		setup := backupplan.Get(r.Engine.View())
		if setup == nil || setup.Running == nil || setup.Running.ID != current {
			stop()
		}
		if setup != nil && setup.Running != nil && setup.Running.ID != current {
			task, cancel := context.WithCancel(ctx)
			previous, own := done, make(chan struct{})
			current, stop, done = setup.Running.ID, cancel, own
			working.Go(func() {
				defer close(own)
				defer cancel()
				<-previous
				r.perform(task, setup)
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		case restore := <-r.restores:
			working.Go(func() { restore(ctx) })
		}
	}
}

// task is one attempt at one.
type task struct {
	*Runner
	api.BackupTask
	setup  *backupplan.Setup
	target *target.Target
	restic *restic.Program
	// stored counts the bytes that it has added to the target.
	stored atomic.Int64
}

func (r *Runner) perform(ctx context.Context, setup *backupplan.Setup) {
	t, going := &task{Runner: r, BackupTask: *setup.Running, setup: setup}, false
	err := r.Engine.UpdateUntilStored(ctx, func(tx *state.Tx) error {
		going = backupplan.Attempt(tx, t.ID)
		return nil
	})
	if err != nil || !going {
		return
	}
	defer r.progress.Store(nil)
	var outcome backupplan.Outcome
	outcome.RecordedAt, err = t.do(ctx)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		outcome.Error = describe(err)
		slog.Warn("a task of the backups has failed", "kind", t.Kind, "error", outcome.Error)
	}
	outcome.StoredBytes = t.stored.Load()
	// This fails only if the task has been ended, or control is stopping.
	_ = r.Engine.UpdateUntilStored(ctx, func(tx *state.Tx) error {
		backupplan.Finish(tx, t.ID, outcome)
		return nil
	})
}

func (t *task) do(ctx context.Context) (recordedAt time.Time, err error) {
	t.target, err = t.open(t.setup.Link)
	if err != nil {
		return recordedAt, err
	}
	t.restic, err = findRestic(ctx)
	if err != nil {
		return recordedAt, err
	}
	if t.Kind == api.TaskCheck {
		t.target.Reread()
	} else if err := t.checkWriter(ctx); err != nil {
		return recordedAt, err
	}
	catalog, err := t.readCatalog(ctx, t.target)
	switch {
	case err != nil:
		return recordedAt, err
	case t.Kind == api.TaskCheck:
		return recordedAt, t.check(ctx, catalog)
	case t.Kind == api.TaskPrune:
		return recordedAt, t.prune(ctx, catalog)
	}
	return t.backUp(ctx, catalog)
}

func findRestic(ctx context.Context) (*restic.Program, error) {
	program, err := restic.Find(ctx)
	if err != nil {
		return nil, fmt.Errorf("on control's machine, %w", err)
	}
	return program, nil
}

func (t *task) checkWriter(ctx context.Context) error {
	return t.target.CheckWriter(ctx, t.setup.Link.Writer)
}

// note changes the setup, unless the task has been ended.
func (t *task) note(ctx context.Context, change func(*state.Tx)) error {
	return t.Engine.UpdateUntilStored(ctx, func(tx *state.Tx) error {
		if !backupplan.IsRunning(tx.View, t.ID) {
			return errors.New("the task has been ended")
		}
		change(tx)
		return nil
	})
}

// runRestic runs a command here, and gives the snapshot that it has added, if any.
func (t *task) runRestic(ctx context.Context, repository string, access target.Access, command restic.Command) (string, error) {
	server := t.target.Serve(repository, access, &t.stored)
	command.Repository, command.Password, command.Scratch = server, t.target.Password(repository), t.scratch()
	err := t.restic.Run(ctx, command)
	return server.Snapshot(), err
}

func (t *task) say(progress string) { t.progress.Store(new(func() string { return progress })) }

// Status says where backups go, and how they are going.
func (r *Runner) Status(view state.View) api.BackupStatus {
	shown := backupplan.Status(view)
	if progress := r.progress.Load(); progress != nil && shown.Running != nil {
		shown.Running = new(*shown.Running)
		shown.Running.Progress = (*progress)()
	}
	return shown
}

// describe bounds an error, which may quote a node or the target.
func describe(err error) string {
	const maxRunes = 700
	return strict.Shorten(strings.ReplaceAll(strings.ToValidUTF8(err.Error(), "\uFFFD"), "\n", "; "), maxRunes)
}

// summarize gives the first of some failures, and counts the rest.
func summarize(failures []error) error {
	if len(failures) > 1 {
		return fmt.Errorf("%.600s; and %d more failed", failures[0], len(failures)-1)
	}
	return errors.Join(failures...)
}
