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
	return SelfTest{l, sandbox.Sandbox{Dir: l.Volatile("self-test"), HostID: hostID}}
}

// MakeNamespaces is the first step.
func (s SelfTest) MakeNamespaces() error {
	if err := errors.Join(s.Close(), fsutil.MakeDir(s.box.Dir, 0o710, fsutil.Owner{GID: s.box.HostID})); err != nil {
		return err
	}
	if err := s.box.Create("self-test"); err != nil {
		return fmt.Errorf("%w; check that the sysctl user.max_user_namespaces is above %d", err, MaxPods)
	}
	return nil
}

// MapDisk mounts the node's disk as an image's layers are mounted.
func (s SelfTest) MapDisk() error {
	err := s.mapDisk()
	if old := CheckKernel(); err != nil && old != nil {
		return fmt.Errorf("%w (%w)", old, err)
	}
	return err
}

func (s SelfTest) mapDisk() error {
	mapped, empty, merged := filepath.Join(s.box.Dir, "mapped"), filepath.Join(s.box.Dir, "empty"), filepath.Join(s.box.Dir, "merged")
	if err := errors.Join(os.Mkdir(mapped, 0o700), os.Mkdir(empty, 0o700), os.Mkdir(merged, 0o700)); err != nil {
		return err
	}
	if err := s.box.MountMapped(s.layout.Stored(Journal), mapped, unix.MOUNT_ATTR_RDONLY); err != nil {
		return fmt.Errorf("the filesystem of %s cannot be ID-mapped (%w): mount ext4, XFS or Btrfs there, or choose a --dir on one",
			s.layout.Dir, err)
	}
	if err := unix.Mount("overlay", merged, "overlay", unix.MS_RDONLY, "lowerdir="+mapped+":"+empty); err != nil {
		return fmt.Errorf("images need overlay mounts (%w): run modprobe overlay", err)
	}
	return nil
}

// Try runs a container under an OCI runtime. Its error says what to do.
func (s SelfTest) Try(ctx context.Context, ociRuntime string) error {
	err := withOwnMounts(func() error { return containers.Try(ctx, ociRuntime, s.layout.Cgroup, s.box, s.layout.Volatile(Init)) })
	if err == nil {
		return nil
	}
	advice := "install runc 1.1 or later, or name one with --oci-runtime"
	if covered := coveringMounts(); len(covered) > 0 {
		advice = fmt.Sprintf("the kernel gives a pod no /sys or /proc of its own while a mount covers part of the machine's, so unmount %q",
			covered)
	}
	return fmt.Errorf("%s cannot run a container (%w): %s", ociRuntime, err, advice)
}

// Close removes the sandbox.
func (s SelfTest) Close() error { return fsutil.Remove(s.box.Dir) }

// RunSelfTest takes every step, and gives the first OCI runtime that works.
func (l Layout) RunSelfTest(ctx context.Context, ociRuntimes []string, hostID int) (_ string, err error) {
	s := l.SelfTest(hostID)
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.MakeNamespaces(); err != nil {
		return "", err
	}
	if err := s.MapDisk(); err != nil {
		return "", err
	}
	// The last one's failures show with each pod's, so it needs a trial only where those would not name the cause.
	last := len(ociRuntimes) - 1
	for _, candidate := range ociRuntimes[:last] {
		err := s.Try(ctx, candidate)
		if err == nil {
			return candidate, nil
		}
		slog.Info("passing over an OCI runtime that does not work here", "runtime", candidate, "error", err)
	}
	if len(coveringMounts()) > 0 {
		return ociRuntimes[last], s.Try(ctx, ociRuntimes[last])
	}
	return ociRuntimes[last], nil
}
