package volumemanager

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/archive"
	"github.com/zero/zero/volumes/disk"
)

// operation is one that control lists. Its fields are under the manager's lock.
type operation struct {
	order   link.Operation
	status  link.OperationStatus
	started bool
}

// Apply takes the whole list of the node's operations. It does not block: it returns the work that follows from the list.
func (s *Manager) Apply(ctx context.Context, wanted []link.Operation) (work func() error) {
	var due []link.Operation
	s.update(func() {
		known := s.operations
		s.operations = map[string]*operation{}
		for _, order := range wanted {
			o := known[order.ID]
			if o == nil {
				o = &operation{status: link.OperationStatus{ID: order.ID}}
			}
			o.order, s.operations[order.ID] = order, o
			if order.Due && !o.started {
				o.started, due = true, append(due, order)
			}
		}
	})
	return func() error {
		var running sync.WaitGroup
		groups := map[string][]link.Operation{}
		for _, order := range due {
			if order.Action == api.ActionClone || order.Action == api.ActionMove {
				groups[order.Group] = append(groups[order.Group], order)
			} else {
				running.Go(func() { s.run(ctx, order) })
			}
		}
		for _, orders := range groups {
			running.Go(func() { s.runCopies(ctx, orders) })
		}
		running.Wait()
		s.dropStaged()
		return nil
	}
}

func (s *Manager) dropStaged() {
	if err := s.Sweep(func(string) bool { return true }); err != nil {
		slog.Warn("cannot remove the leftovers of volume operations", "error", err)
	}
}

// change alters the status of an operation that is still listed.
func (s *Manager) change(id string, change func(*link.OperationStatus)) {
	s.update(func() {
		if o := s.operations[id]; o != nil {
			change(&o.status)
		}
	})
}

// withProgress does an operation's work, and reports its progress.
func (s *Manager) withProgress(id string, work func(disk.Progress)) {
	throttleProgress(func(progress string) { s.change(id, func(status *link.OperationStatus) { status.Progress = progress }) }, work)
}

func (s *Manager) run(ctx context.Context, order link.Operation) {
	var snapshot disk.Snapshot
	var err error
	s.withProgress(order.ID, func(report disk.Progress) { snapshot, err = s.perform(ctx, order, report) })
	if err != nil && ctx.Err() != nil { // the next agent repeats it
		return
	}
	s.change(order.ID, func(status *link.OperationStatus) {
		*status = link.OperationStatus{ID: order.ID, Finished: true, Snapshot: snapshot.ID, SnapshotBytes: snapshot.Bytes,
			PausedMS: snapshot.Paused.Milliseconds()}
		if err != nil {
			status.Error = err.Error()
		}
	})
}

func (s *Manager) perform(ctx context.Context, order link.Operation, report disk.Progress) (snapshot disk.Snapshot, err error) {
	switch volume := order.Volume; order.Action {
	case api.ActionSnapshot:
		return s.volumes.Snapshot(ctx, volume.ID, order.ID, report)
	case api.ActionRestore:
		return s.volumes.Restore(ctx, volume, order.Snapshot, order.ID, report)
	case api.ActionImport:
		return s.volumes.Install(ctx, volume, order.ID)
	case api.ActionDelete:
		return snapshot, s.volumes.Delete(ctx, volume.ID)
	case api.ActionDeleteSnapshot:
		return snapshot, s.volumes.DeleteSnapshot(ctx, volume.ID, order.Snapshot)
	}
	return snapshot, fmt.Errorf("the node's agent does not know the operation %s: upgrade it", order.Action)
}

// order gives an operation as control has listed it, or a zero one.
func (s *Manager) order(id string) (order link.Operation) {
	s.update(func() {
		if o := s.operations[id]; o != nil {
			order = o.order
		}
	})
	return order
}

// Transfer writes the archive of an export, or reads that of an import and stages its files.
func (s *Manager) Transfer(ctx context.Context, id string, in io.Reader, out io.Writer) (err error) {
	order := s.order(id)
	defer s.dropStaged() // control may have given up meanwhile
	switch order.Action {
	case api.ActionExport:
		s.withProgress(id, func(report disk.Progress) { err = s.export(ctx, order, out, report) })
	case api.ActionImport:
		err = s.volumes.Stage(ctx, order.Volume.ID, id, order.SizeMiB, func(dir string) (bool, error) {
			return archive.Unpack(ctx, in, dir, order.SizeMiB)
		})
	default:
		return api.Errorf(api.Conflict, "the operation is over; try again")
	}
	if errors.Is(err, archive.ErrRefused) {
		return api.Errorf(api.Invalid, "%v", err)
	} else if err != nil {
		return api.Errorf(api.Conflict, "%v", err)
	}
	return nil
}

func (s *Manager) export(ctx context.Context, order link.Operation, out io.Writer, report disk.Progress) error {
	return s.volumes.Read(ctx, order.Volume.ID, order.Snapshot, report, func(dir string) error {
		report("sending its files")
		buffered := bufio.NewWriterSize(out, 256<<10)
		if err := archive.Pack(buffered, dir); err != nil {
			return err
		}
		return buffered.Flush()
	})
}
