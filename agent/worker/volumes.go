package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/volumes/archive"
	"github.com/zero/zero/volumes/disk"
)

func (s *snapshot) volumePath(name string) string { return s.path("volume-" + name) }

// attachVolumes gives the directory of each of the pod's volumes, by the name that its revision uses.
func (p *Provisioner) attachVolumes(ctx context.Context, s *snapshot, progress func(string)) (map[string]string, error) {
	dirs, root := map[string]string{}, s.sandbox().HostID
	for _, name := range slices.Sorted(maps.Keys(s.Pod.Spec.Volumes)) {
		volume, ok := s.Assignment.Volumes[name]
		if !ok {
			return nil, fmt.Errorf("control has named no volume for %s", name)
		}
		owner, err := s.owner(ctx, p.Images, s.mountingContainer(func(m spec.Mount) bool { return m.Volume == name }))
		if err != nil {
			return nil, err
		}
		dirs[name], err = p.Volumes.Attach(ctx, disk.AttachRequest{
			PodVolume: volume, Holder: s.Pod.ID, SizeMiB: s.Pod.Spec.Volumes[name].SizeMiB,
			Owner: fsutil.Owner{UID: owner.UID - root, GID: owner.GID - root}, Seed: p.seeder(ctx, s, name),
		}, func(text string) { progress(fmt.Sprintf("the volume %s: %s", volume.Name, text)) })
		if err != nil {
			return nil, fmt.Errorf("the volume %s: %w", volume.Name, err)
		}
	}
	return dirs, nil
}

// seeder copies into a new volume what the image of the container that owns it has at its mount path.
func (p *Provisioner) seeder(ctx context.Context, s *snapshot, volume string) func(dir string) error {
	isVolume := func(m spec.Mount) bool { return m.Volume == volume }
	c := &s.Pod.Spec.Containers[s.mountingContainer(isVolume)]
	mount := slices.IndexFunc(c.Mounts, isVolume)
	if mount < 0 {
		return nil
	}
	return func(dir string) error {
		image, err := p.Images.Get(ctx, c.Resolved.Digest)
		if err != nil {
			return err
		}
		return image.ReadDir(ctx, c.Mounts[mount].Path, func(from string) error { return archive.Copy(ctx, from, dir) })
	}
}

// mapVolumes does the ID mapping itself, since runc 1.1 cannot.
func (s *snapshot) mapVolumes(dirs map[string]string) error {
	for name, dir := range dirs {
		if err := errors.Join(os.Mkdir(s.volumePath(name), 0o700), s.sandbox().MountMapped(dir, s.volumePath(name), 0)); err != nil {
			return fmt.Errorf("mapping the volume %s to the pod's IDs: %w", s.Assignment.Volumes[name].Name, err)
		}
	}
	return nil
}

func (p *Provisioner) releaseVolumes(s *snapshot) (err error) {
	for _, volume := range s.Assignment.Volumes {
		err = errors.Join(err, p.Volumes.Release(volume.ID, s.Pod.ID))
	}
	return err
}

func (p *Provisioner) volumesFrozenSince(s *snapshot, since time.Time) bool {
	for _, volume := range s.Assignment.Volumes {
		if p.Volumes.FrozenSince(volume.ID, since) {
			return true
		}
	}
	return false
}
