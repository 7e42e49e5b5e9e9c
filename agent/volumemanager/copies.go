package volumemanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/archive"
	"github.com/zero/zero/volumes/disk"
)

// KeepImage notes that a volume is a root over an image.
func (s *Manager) KeepImage(id, digest string) error { return s.volumes.KeepImage(id, digest) }

// KeptImages has the digests of the images beneath the node's kept roots.
func (s *Manager) KeptImages() map[string]bool { return s.volumes.KeptImages() }

// runCopies does a group of clones, or installs the volumes of a move. Control hears of all their ends in one report.
func (s *Manager) runCopies(ctx context.Context, orders []link.Operation) {
	var paused time.Duration
	var err error
	if orders[0].Action == api.ActionMove {
		err = s.volumes.InstallNew(ctx, orders)
	} else {
		s.withProgress(orders[0].ID, func(report disk.Progress) { paused, err = s.volumes.Clone(ctx, orders, report) })
	}
	if err != nil && ctx.Err() != nil { // the next agent repeats it
		return
	}
	s.update(func() {
		for _, order := range orders {
			o := s.operations[order.ID]
			if o == nil {
				continue
			}
			o.status = link.OperationStatus{ID: order.ID, Finished: true, PausedMS: paused.Milliseconds()}
			if err != nil {
				o.status.Error = err.Error()
			}
		}
	})
}

// Move sends a volume to another node, or receives one and stages it.
func (s *Manager) Move(ctx context.Context, call *link.MoveCall, in io.Reader, out io.Writer) (err error) {
	if call.Send != "" {
		err = s.send(ctx, call.Send, in, out)
	} else {
		err = s.receive(ctx, call.Operation, in, out)
	}
	if err != nil {
		return api.Errorf(api.Conflict, "%v", err)
	}
	return nil
}

// A sender has caught up once a pass sends little, or no longer sends much less than the one before.
const caughtUpBytes, maxEarlyPasses = 8 << 20, 5

// minRest is the least time between the passes that follow, while the volume's pods drain.
const minRest = 5 * time.Second

// send copies a volume again and again while its pods run, and once more when the input's end says that they have stopped.
func (s *Manager) send(ctx context.Context, id string, in io.Reader, out io.Writer) error {
	live, err := s.volumes.OpenLive(ctx, id)
	if err != nil {
		return err
	}
	defer live.Close()
	running, stopped := context.WithCancel(ctx)
	defer stopped()
	go func() { // the caller closes the input
		defer stopped()
		_, _ = io.Copy(io.Discard, in)
	}()
	sender := archive.NewSender(out, live.Dir, live.SizeMiB)
	for pass, before, caughtUp := 1, int64(0), false; running.Err() == nil; pass++ {
		began := time.Now()
		sent, err := sender.SendChanges(running)
		if err != nil {
			return err
		}
		caughtUp = caughtUp || sent < caughtUpBytes || pass > 1 && sent > before/2 || pass == maxEarlyPasses
		if err := sender.Checkpoint(caughtUp); err != nil {
			return err
		}
		before = sent
		if caughtUp {
			loop.Sleep(running, max(minRest, 2*time.Since(began)))
		}
	}
	return live.WhileFree(ctx, func() error { return sender.Finish(ctx, live.Owned()) })
}

func (s *Manager) receive(ctx context.Context, id string, in io.Reader, out io.Writer) (err error) {
	order := s.order(id)
	if order.Action != api.ActionMove {
		return errors.New("the operation is over; try again")
	}
	defer s.dropStaged() // control may have given up meanwhile
	s.withProgress(id, func(report disk.Progress) {
		report("making room for it")
		err = s.volumes.Stage(ctx, order.Volume.ID, id, order.SizeMiB, func(dir string) (bool, error) {
			return archive.Receive(ctx, in, dir, order.SizeMiB, func(bytes int64, caughtUp bool) error {
				if !caughtUp {
					report(fmt.Sprintf("copying while its pods run: %d MiB so far", bytes>>20))
					return nil
				}
				report("copied; waiting for the move's other volumes, its images, and any run that has it")
				_, err := out.Write([]byte{1})
				return err
			})
		})
	})
	return err
}
