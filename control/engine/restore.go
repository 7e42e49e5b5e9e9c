package engine

import (
	"context"
	"log/slog"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Position is that of the committed state.
func (e *Engine) Position() link.Position { return e.store.Position() }

// CheckPosition holds control if a node has seen commits that the store lacks, as when an old copy has been put in its place.
func (e *Engine) CheckPosition(ctx context.Context, node string, seen link.Position) error {
	since, lacks := e.store.Lacks(seen)
	if !lacks {
		return nil
	}
	epoch := e.Position().Epoch
	err := e.Write(ctx, func(s *state.State, at state.Moment) error {
		if restore := s.Cluster.Restore; !restore.Held && seen.Epoch >= restore.Epoch {
			slog.Warn("the store is older than what a node has seen; nodes are told nothing until `zero backup confirm`", "node", node)
			s.Hold("the node "+node+" has seen changes that its store lacks", since, epoch, at.Now)
			e.outdated = true
		}
		return nil
	})
	if err == nil && seen.Epoch > epoch {
		return api.Errorf(api.Conflict,
			"the node has followed a control process that began later than this one; stop one of them or, "+
				"if this one's clock was behind, set it and restart control")
	}
	return err
}

// ConfirmRestore ends a hold. Control then goes on as after a start, so every node reports afresh.
func (e *Engine) ConfirmRestore(ctx context.Context, digest string) (confirmed api.RestoreReview, err error) {
	err = e.Write(ctx, func(s *state.State, _ state.Moment) (err error) {
		confirmed, err = reconcile.Confirm(s, digest)
		if err == nil {
			e.outdated = true
		}
		return err
	})
	return confirmed, err
}

// held reports whether nothing may be decided now.
func (e *Engine) held() bool { return e.outdated || e.state.Cluster.Restore.Held }
