package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/sandbox"
)

// SelfTest is a sandbox as for a pod, which finds what Check cannot. Its steps go in order, and Close undoes any of them.
type SelfTest struct {
	layout Layout
	box    sandbox.Sandbox
}

// SelfTest needs SetUp.
func (l Layout) SelfTest(hostID int) SelfTest {
	return SelfTest{l, sandbox.Sandbox{Dir: l.Volatile("rehearsal"), HostID: hostID}}
}

// MakeNamespaces is the first step.
func (r SelfTest) MakeNamespaces() error {
	if err := errors.Join(r.Close(), fsutil.MakeDir(r.box.Dir, 0o710, fsutil.Owner{GID: r.box.HostID})); err != nil {
		return err
	}
	if err := r.box.Create("rehearsal"); err != nil {
		return fmt.Errorf("%w; check that the sysctl user.max_user_namespaces is above %d", err, MaxPods)
	}
	return nil
}

// MapDisk mounts the node's disk as an image's layers are mounted.
func (r SelfTest) MapDisk() error {
	mapped, empty, merged := filepath.Join(r.box.Dir, "mapped"), filepath.Join(r.box.Dir, "empty"), filepath.Join(r.box.Dir, "merged")
	if err := errors.Join(os.Mkdir(mapped, 0o700), os.Mkdir(empty, 0o700), os.Mkdir(merged, 0o700)); err != nil {
		return err
	}
	if err := r.box.MountMapped(r.layout.Stored(Journal), mapped, unix.MOUNT_ATTR_RDONLY); err != nil {
		return fmt.Errorf("the filesystem of %s cannot be ID-mapped (%w): mount ext4, XFS or Btrfs there, or choose a --dir on one",
			r.layout.Dir, err)
	}
	if err := unix.Mount("overlay", merged, "overlay", unix.MS_RDONLY, "lowerdir="+mapped+":"+empty); err != nil {
		return fmt.Errorf("images need overlay mounts (%w): run modprobe overlay", err)
	}
	return nil
}

// Try runs a container under an OCI runtime.
func (r SelfTest) Try(ctx context.Context, ociRuntime string) error {
	return withOwnMounts(func() error { return containers.Try(ctx, ociRuntime, r.layout.Cgroup, r.box, r.layout.Volatile(Init)) })
}

// Close removes the sandbox.
func (r SelfTest) Close() error { return fsutil.Remove(r.box.Dir) }

// RunSelfTest takes every step, and gives the first OCI runtime that works.
func (l Layout) RunSelfTest(ctx context.Context, ociRuntimes []string, hostID int) (_ string, err error) {
	r := l.SelfTest(hostID)
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := r.MakeNamespaces(); err != nil {
		return "", err
	}
	if err := r.MapDisk(); err != nil {
		return "", err
	}
	// The last one's failures show with each pod's, so it needs no trial.
	last := len(ociRuntimes) - 1
	for _, candidate := range ociRuntimes[:last] {
		err := r.Try(ctx, candidate)
		if err == nil {
			return candidate, nil
		}
		slog.Info("passing over an OCI runtime that does not work here", "runtime", candidate, "error", err)
	}
	return ociRuntimes[last], nil
}
