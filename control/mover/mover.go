// Package mover carries the data of the moves that package volumeops starts, from one node to another. Control keeps none of it.
package mover

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// Mover runs a goroutine for each move that is copying.
type Mover struct {
	vault *auth.Vault
	// started receives when a volume may have begun to move.
	started chan struct{}

	mutex sync.Mutex
	// running is by group.
	running map[string]*move
}

// New makes a mover, whose Observe must be given to the engine.
func New(vault *auth.Vault) *Mover {
	return &Mover{vault: vault, started: make(chan struct{}, 1), running: map[string]*move{}}
}

func isCopying(v *state.Volume) bool {
	return v != nil && v.Operation != nil && v.Operation.Action == api.ActionMove && v.Operation.Streaming
}

// Observe is the mover's engine.Observer. It cuts short a move that was ended meanwhile, or whose node has fallen silent.
func (all *Mover) Observe(commit engine.Commit) (never time.Time) {
	for _, change := range state.Volumes.Writes(commit.Changes) {
		if isCopying(change.New) && !isCopying(change.Old) {
			loop.Wake(all.started)
		}
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for _, m := range all.running {
		if err := m.check(commit.View); err != nil {
			m.cancel(err)
		}
		loop.Wake(m.changed)
	}
	return never
}

// Run carries moves until the context ends. The next control process fails those that it leaves.
func (all *Mover) Run(ctx context.Context, e *engine.Engine, hub *nodes.Hub) {
	var moves sync.WaitGroup
	defer moves.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-all.started:
		}
		all.mutex.Lock()
		view := e.View()
		for _, v := range view.BusyVolumes() {
			group := v.Operation.Order.Group
			if !isCopying(v) || all.running[group] != nil {
				continue
			}
			carrying, cancel := context.WithCancelCause(ctx)
			m := &move{
				engine: e, hub: hub, vault: all.vault, group: group, from: v.Node, to: v.Operation.Node,
				volumes: volumeops.Moving(view, v.Operation.Node, group), cancel: cancel, changed: make(chan struct{}, 1),
			}
			all.running[group] = m
			moves.Go(func() {
				defer all.forget(m)
				finalBytes, failure := m.carry(carrying)
				if ctx.Err() == nil {
					m.record(ctx, finalBytes, failure)
				}
			})
		}
		all.mutex.Unlock()
	}
}

func (all *Mover) forget(m *move) {
	m.cancel(nil)
	all.mutex.Lock()
	defer all.mutex.Unlock()
	delete(all.running, m.group)
}

func (m *move) check(view state.View) error {
	if v := view.VolumeWithID(m.volumes[0].ID); !isCopying(v) || v.Operation.Order.Group != m.group {
		return errEnded
	}
	for _, name := range []string{m.from, m.to} {
		if n := state.Nodes.Get(view, name); n == nil || n.Lost() {
			return fmt.Errorf("the node %s fell silent; try again once it is back", name)
		}
	}
	return nil
}

// record has the new node install the volumes, or else fails the move, so that their pods start again where they were.
func (m *move) record(ctx context.Context, finalBytes map[string]int64, failure error) {
	err := m.engine.UpdateUntilStored(ctx, func(tx *state.Tx) error {
		volumes, failure := volumeops.Moving(tx.View, m.to, m.group), failure
		if len(volumes) > 0 && failure == nil {
			failure = volumeops.InstallMove(tx, volumes, finalBytes)
		}
		if failure != nil {
			volumeops.Fail(tx, volumes, failure.Error())
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		slog.Error("cannot record the end of a move", "volume", m.volumes[0].Key(), "error", err)
	}
}
