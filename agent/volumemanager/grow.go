package volumemanager

import (
	"context"
	"log/slog"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/disk"
)

// Grow gives a volume that pods have at least a size, while they run.
func (s *Manager) Grow(ctx context.Context, id string, sizeMiB int) error {
	grown, err := s.volumes.Grow(ctx, id, sizeMiB)
	if grown {
		s.update(func() {})
	}
	return err
}

// GrowShared gives a pod's shared volumes the sizes in its assignment. Their owners may have no pod that would do so.
func (s *Manager) GrowShared(ctx context.Context, volumes map[string]link.PodVolume) {
	for _, volume := range volumes {
		if !volume.Shared || !disk.CanGrowMounted() {
			continue
		}
		if err := s.Grow(ctx, volume.ID, volume.SizeMiB); err != nil && ctx.Err() == nil {
			slog.Warn("cannot grow a shared volume; retrying", "volume", volume.Name, "error", err)
		}
	}
}
