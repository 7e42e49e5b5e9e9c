package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
)

// Disks mounts empty filesystems.
type Disks interface {
	Mount(ctx context.Context, target string, sizeMiB int) error
}

// withRoot has a container's root mounted while it is created. After that the container alone
// holds it: the OCI runtime reads and copies the host's mounts, so each one left would slow every later start.
func (r *Runtime) withRoot(ctx context.Context, s *Spec, create func() error) (err error) {
	// This directory shows again once the disk is detached. runc needs it to exist for an exec.
	if err := os.MkdirAll(s.onDisk("root"), 0o711); err != nil {
		return err
	}
	if err := r.disks.Mount(ctx, s.Disk, s.Limits.DiskMiB); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Unmount(s.Disk, unix.MNT_DETACH)) }()
	if err := s.populateDisk(); err != nil {
		return err
	}
	if s.KeptRoot != "" {
		err = s.Sandbox.AsOwner(s.makeKeptRoot)
	} else {
		err = s.makeRoot(writableLayer{s.onDisk("upper"), s.onDisk("work")})
	}
	if err != nil {
		return err
	}
	return create()
}

func (s *Spec) makeRoot(layer writableLayer) error {
	if err := s.mountOverlay(layer); err != nil {
		return fmt.Errorf("mounting the image: %w", err)
	}
	if s.AddFiles != nil {
		if err := s.AddFiles(s.onDisk("root")); err != nil {
			return err
		}
	}
	return s.completeRoot()
}

// makeKeptRoot trusts nothing that is in the volume, which an import or another container's mount may have filled, or may change now.
// So the overlay gets its directories as descriptors.
func (s *Spec) makeKeptRoot() error {
	volume, err := os.OpenRoot(s.KeptRoot)
	if err != nil {
		return fmt.Errorf("the volume of its root: %w", err)
	}
	defer volume.Close()
	var paths []string
	for _, name := range []string{"upper", "work"} {
		dir, err := openLayerDir(volume, name, fsutil.Owner{UID: s.Sandbox.HostID, GID: s.Sandbox.HostID})
		if err != nil {
			return fmt.Errorf("the volume of its root: %w", err)
		}
		defer dir.Close()
		paths = append(paths, fmt.Sprintf("/proc/self/fd/%d", dir.Fd()))
	}
	return s.makeRoot(writableLayer{paths[0], paths[1]})
}

func openLayerDir(volume *os.Root, name string, owner fsutil.Owner) (*os.File, error) {
	if err := makeMissingDir(volume, name, owner, owner); err != nil {
		return nil, err
	}
	if info, err := volume.Lstat(name); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s in it is not a directory; reset the unit", name)
	}
	return openDir(volume, name)
}

// writableLayer has the paths of the overlay's two writable directories.
type writableLayer struct{ upper, work string }

func (s *Spec) onDisk(name string) string { return filepath.Join(s.Disk, name) }

// populateDisk makes the overlay's directories, and the files that are mounted under /etc.
func (s *Spec) populateDisk() (err error) {
	own := func(name string, mode os.FileMode) error {
		return errors.Join(os.Chown(s.onDisk(name), s.Sandbox.HostID, s.Sandbox.HostID), os.Chmod(s.onDisk(name), mode))
	}
	for _, dir := range []string{"layers", "upper", "work", "root"} {
		err = errors.Join(err, os.Mkdir(s.onDisk(dir), 0o700))
	}
	for name, text := range s.Etc {
		err = errors.Join(err, os.WriteFile(s.onDisk(name), []byte(text), 0o600), own(name, 0o644))
	}
	return errors.Join(err, own("upper", 0o755))
}

// mountOverlay lays the writable layer over the image's, which it shows with the pod's IDs.
func (s *Spec) mountOverlay(writable writableLayer) error {
	if len(s.Layers) == 0 {
		return s.mountOver(writable, []string{s.onDisk("layers")}) // which is empty
	}
	snapshots := filepath.Dir(filepath.Dir(s.Layers[0])) // each layer is SNAPSHOTS/NUMBER/fs
	if err := s.Sandbox.MountMapped(snapshots, s.onDisk("layers"), unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	// Through a descriptor, the names of Docker's most layers fit the page that a mount's options have.
	mapped, err := os.Open(s.onDisk("layers"))
	if err != nil {
		return err
	}
	defer mapped.Close()
	var lower []string
	for _, layer := range s.Layers {
		lower = append(lower, fmt.Sprintf("/proc/self/fd/%d%s", mapped.Fd(), strings.TrimPrefix(layer, snapshots)))
	}
	return s.mountOver(writable, lower)
}

func (s *Spec) mountOver(writable writableLayer, lower []string) error {
	// Not volatile, even where the layer does not outlive the container: fsync must find out whether the node's disk took the data.
	// Without redirect_dir, renaming a directory of the image fails with EXDEV.
	options := fmt.Sprintf("index=off,redirect_dir=on,upperdir=%s,workdir=%s,lowerdir=%s",
		writable.upper, writable.work, strings.Join(lower, ":"))
	if s.KeptRoot != "" { // a file's data must travel with it, whatever the kernel's default
		options += ",metacopy=off"
	}
	if len(options) >= os.Getpagesize() {
		return fmt.Errorf("its %d layers are more than a mount can name: rebuild it with at most 128", len(s.Layers))
	}
	// Under nosuid the kernel ignores file capabilities. Otherwise it refuses to run a file with one that the container lacks.
	var flags uintptr
	if !s.AllowSetuid {
		flags = unix.MS_NOSUID
	}
	return unix.Mount("overlay", s.onDisk("root"), "overlay", flags, options)
}

// LayerDevice is the number of the device that holds a running container's writable layer. It waits while containerd is away.
func (r *Runtime) LayerDevice(ctx context.Context, id string) (uint64, error) {
	pid, err := r.PID(ctx, id)
	for err != nil && loop.Sleep(ctx, time.Second) {
		pid, err = r.PID(ctx, id)
	}
	if err != nil {
		return 0, err
	}
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return 0, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("ext4"))
	if err != nil {
		return 0, err
	}
	for _, mount := range mounts {
		// The overlay hides its device, but the files of Spec.Etc are mounted from the same one.
		if slices.Contains([]string{"/hostname", "/hosts", "/resolv.conf"}, mount.Root) {
			return unix.Mkdev(uint32(mount.Major), uint32(mount.Minor)), nil
		}
	}
	return 0, errors.New("none of its mounts shows the device")
}
