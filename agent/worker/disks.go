package worker

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/spec"
)

func (s *snapshot) diskPath(i int) string { return s.path("disk-" + strconv.Itoa(i)) }

func (s *snapshot) scratchPath(name string) string { return s.path("scratch-" + name) }

// makeScratch opens a scratch directory to every user. It is sticky, as /tmp is, unless containers of different users share it:
// under systemd's fs.protected_regular, the kernel would keep each from appending to the others' files.
// At /tmp itself it is always sticky, since programs refuse one that is not.
func (p *Provisioner) makeScratch(ctx context.Context, s *snapshot, name string) error {
	mountsIt := func(m spec.Mount) bool { return m.Scratch == name }
	owner, err := s.owner(ctx, p.Images, s.Pod.Spec.MountingContainer(mountsIt))
	if err != nil {
		return err
	}
	oneUser, isTmp := true, false
	for i, c := range s.Pod.Spec.Containers {
		for _, mount := range c.Mounts {
			if !mountsIt(mount) {
				continue
			}
			user, err := s.owner(ctx, p.Images, i)
			if err != nil {
				return err
			}
			oneUser = oneUser && user.UID == owner.UID
			isTmp = isTmp || mount.Path == "/tmp" || mount.Path == "/var/tmp"
		}
	}
	mode := fs.FileMode(0o777)
	if oneUser || isTmp {
		mode |= fs.ModeSticky
	}
	if err := p.Disks.Mount(ctx, s.scratchPath(name), s.Pod.Spec.Scratch[name].SizeMiB); err != nil {
		return err
	}
	return fsutil.Own(s.scratchPath(name), mode, owner)
}

func (p *Provisioner) removeDisks(s *snapshot) (err error) {
	for name := range s.Pod.Spec.Scratch {
		err = errors.Join(err, p.Disks.Remove(s.scratchPath(name)))
	}
	for i := range s.Pod.Spec.Containers {
		err = errors.Join(err, p.Disks.Remove(s.diskPath(i)))
	}
	return err
}

// awaitLayerFailure returns why a running container's writable layer is broken, or nil when the context ends.
func (r *Runner) awaitLayerFailure(ctx context.Context, s *snapshot, i int) error {
	return r.awaitDiskFailure(ctx, s, s.diskPath(i), func() (uint64, error) { return r.Runtime.LayerDevice(ctx, s.Pod.RunID(i)) })
}

// awaitScratchFailure is the same for a scratch directory.
func (r *Runner) awaitScratchFailure(ctx context.Context, s *snapshot, name string) error {
	return r.awaitDiskFailure(ctx, s, s.scratchPath(name), func() (uint64, error) {
		var stat unix.Stat_t
		err := unix.Stat(s.scratchPath(name), &stat)
		return stat.Dev, err
	})
}

// awaitDiskFailure first adopts a disk that the first release made, which can be found only by its device.
func (r *Runner) awaitDiskFailure(ctx context.Context, s *snapshot, path string, device func() (uint64, error)) error {
	if !r.Disks.Has(path) {
		number, err := device()
		if err == nil {
			err = r.Disks.AdoptUnnamed(path, number)
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot take over a temporary disk", "workload", s.Assignment.Workload, "pod", s.Pod.ID, "error", err)
		}
	}
	failure := r.Disks.AwaitFailure(ctx, path)
	if failure != nil {
		slog.Error("a temporary disk is broken", "workload", s.Assignment.Workload, "pod", s.Pod.ID, "path", path, "error", failure)
	}
	return failure
}
