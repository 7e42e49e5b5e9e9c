package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

var errEnded = errors.New("the move was ended meanwhile")

// move is a group of volumes on their way.
type move struct {
	engine *engine.Engine
	hub    *nodes.Hub
	vault  *auth.Vault

	group, from, to string
	// volumes are as they were when it began.
	volumes []*state.Volume
	cancel  context.CancelCauseFunc
	// changed receives after each commit.
	changed chan struct{}
}

// transfer is one volume's part of a move.
type transfer struct {
	volume *state.Volume
	// caughtUp receives when the new node lacks only the latest changes.
	caughtUp   chan struct{}
	finalBytes int64
}

// carry copies the volumes while their pods run, stops those, and copies the rest. It says how large that was, by the volumes' ids.
func (m *move) carry(ctx context.Context) (map[string]int64, error) {
	tasks, carrying := errgroup.WithContext(ctx)
	stopped := make(chan struct{})
	var transfers []*transfer
	for _, v := range m.volumes {
		t := &transfer{volume: v, caughtUp: make(chan struct{}, 1)}
		transfers = append(transfers, t)
		tasks.Go(func() error { return m.relay(carrying, t, stopped) })
	}
	tasks.Go(func() error {
		if err := m.pullImages(carrying); err != nil {
			return err
		}
		for _, t := range transfers {
			select {
			case <-t.caughtUp:
			case <-carrying.Done():
				return carrying.Err()
			}
		}
		if err := m.stopPods(carrying); err != nil {
			return err
		}
		close(stopped)
		return nil
	})
	if err := tasks.Wait(); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, err
	}
	finalBytes := map[string]int64{}
	for _, t := range transfers {
		finalBytes[t.volume.ID] = t.finalBytes
	}
	return finalBytes, nil
}

var errRunning = errors.New("a run has the volume")

// stopPods lets the runs that have a volume finish, and then stops all other pods and waits for their end.
func (m *move) stopPods(ctx context.Context) error {
	isRun := func(u *state.Unit) bool { return u.Run != nil }
	for err := errRunning; err != nil; {
		if err := m.awaitNone(ctx, isRun); err != nil {
			return err
		}
		_, err = m.engine.Update(ctx, func(tx *state.Tx) error {
			volumes := volumeops.Moving(tx.View, m.to, m.group)
			switch {
			case len(volumes) == 0:
				return errEnded
			case m.hasUnit(tx.View, isRun):
				return errRunning
			}
			return volumeops.StopForMove(tx, volumes)
		})
		if err != nil && !errors.Is(err, errRunning) {
			return err
		}
	}
	return m.awaitNone(ctx, func(*state.Unit) bool { return true })
}

func (m *move) hasUnit(view state.View, match func(*state.Unit) bool) bool {
	return slices.ContainsFunc(m.volumes, func(v *state.Volume) bool { return slices.ContainsFunc(view.UnitsMounting(v), match) })
}

// awaitNone waits until no matching unit has a live pod with one of the volumes.
func (m *move) awaitNone(ctx context.Context, match func(*state.Unit) bool) error {
	for m.hasUnit(m.engine.View(), match) {
		select {
		case <-m.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// relay passes one volume's changes on until both nodes are done.
func (m *move) relay(ctx context.Context, t *transfer, stopped <-chan struct{}) error {
	receiver, err := m.hub.Call(ctx, m.to, link.Call{Move: &link.MoveCall{Operation: t.volume.Operation.Order.ID}})
	if err != nil {
		return err
	}
	defer receiver.Close()
	sender, err := m.hub.Call(ctx, m.from, link.Call{Move: &link.MoveCall{Send: t.volume.ID}})
	if err != nil {
		return err
	}
	defer sender.Close()
	ends, ctx := errgroup.WithContext(ctx)
	ends.Go(func() error {
		err := follow(ctx, sender, m.from, "send "+t.volume.Name, func(data []byte) {
			if loop.IsClosed(stopped) {
				t.finalBytes += int64(len(data))
			}
			_ = receiver.Send(ctx, api.ChannelInput, data) // if it has gone, its result says why
		})
		if err == nil {
			_ = receiver.Send(ctx, api.ChannelInputEnd, nil)
		}
		return err
	})
	ends.Go(func() error {
		err := follow(ctx, receiver, m.to, "take "+t.volume.Name, func([]byte) { loop.Wake(t.caughtUp) })
		if err == nil && !loop.IsClosed(stopped) {
			return fmt.Errorf("the node %s ended its copy of %s while pods could still write to it", m.from, t.volume.Name)
		}
		return err
	})
	select {
	case <-stopped:
		_ = sender.Send(ctx, api.ChannelInputEnd, nil) // if it has gone, following it says so
	case <-ctx.Done():
	}
	return ends.Wait()
}

// follow passes on a node's output, and gives its result. The error says what the node was to do.
func follow(ctx context.Context, stream *wsstream.Stream, node, work string, output func([]byte)) error {
	for {
		channel, data, err := stream.Receive(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("the connection to the node %s was cut; check that its agent runs, and try again", node)
		case channel == api.ChannelOutput:
			output(data)
		case channel == api.ChannelResult:
			var result api.Result
			if err := json.Unmarshal(data, &result); err != nil {
				return fmt.Errorf("reading the answer of the node %s: %w", node, err)
			}
			if result.Error != nil {
				return fmt.Errorf("the node %s could not %s: %.1000s", node, work, result.Error.Message)
			}
			return nil
		}
	}
}
