package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/restic"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/volumes/disk"
)

// selfTest sets up a node of its own, on the disk of the real one.
func (f *Findings) selfTest(ctx context.Context, parent, ociRuntime string) (err error) {
	const namespaces, mapping, runtime = "user namespaces", mappingCheck, "OCI runtime"
	dir, err := os.MkdirTemp(parent, ".zero-doctor")
	if err != nil {
		f.add(mapping, "", fmt.Errorf("%s cannot be written to (%w): mount it read-write, or free some space", parent, err))
		return nil
	}
	defer func() { err = errors.Join(err, fsutil.Remove(dir)) }()
	layout, err := host.NewLayout(dir)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, containers.RemoveCgroup(context.WithoutCancel(ctx), layout.Cgroup), layout.TearDown())
	}()
	tools, lacking := host.FindTools(ociRuntime)
	shipped := layout.CheckShipped()
	f.add("programs", "Zero's own, an OCI runtime and e2fsprogs", errors.Join(shipped, lacking))
	if _, err := restic.Find(ctx); err != nil {
		f.add("backups", "", warnf("this machine cannot be backed up: %v", err))
	}

	f.examineAppArmor(ctx, layout.AppArmorProfile())
	var r host.SelfTest
	sandboxed := shipped == nil && f.add(namespaces, "made, with host IDs that nobody else has", func() error {
		if err := layout.SetUp(); err != nil {
			return fmt.Errorf("%w; a node needs a machine of its own, or a container that may mount", err)
		}
		first, err := layout.ReserveIDs()
		if err != nil {
			return err
		}
		r = layout.SelfTest(first)
		return r.MakeNamespaces()
	}())
	if shipped != nil {
		f.skip(namespaces, "needs the programs")
	}
	if !sandboxed {
		f.skip(mapping, "needs user namespaces")
		f.skip(runtime, "needs user namespaces")
		return nil
	}
	f.add(mapping, "work on the disk of "+parent, r.MapDisk())
	if tools.Mkfs != "" {
		f.add("writable layers", "a loop device held one", tryLayer(ctx, layout, tools.Mkfs))
	}
	if len(tools.OCIRuntimes) == 0 {
		f.skip(runtime, "needs the programs")
		return nil
	}
	var failure error
	for _, candidate := range tools.OCIRuntimes {
		failure = r.Try(ctx, candidate)
		if failure == nil {
			f.add(runtime, candidate+" ran a container", nil)
			return nil
		}
	}
	f.add(runtime, "", failure)
	return nil
}

func (f *Findings) examineAppArmor(ctx context.Context, profile containers.AppArmorProfile) {
	const check = "AppArmor"
	switch err := profile.Load(ctx); {
	case err == nil:
		f.add(check, "the kernel took the profile for pods", nil)
	case errors.Is(err, containers.ErrNoAppArmor):
		f.add(check, err.Error()+", so pods need no profile", nil)
	case errors.Is(err, containers.ErrNoAppArmorParser):
		f.add(check, "", warnf("%w, so pods get no profile: install it, as with apt install apparmor", err))
	default:
		f.add(check, "", warnf("pods get no profile, so this machine's own may attach to their programs: %w", err))
	}
}

// tryLayer mounts and removes a disk as for a container's writable layer.
func tryLayer(ctx context.Context, layout host.Layout, mkfs string) error {
	const sizeMiB = 16
	disks, err := disk.OpenTemporaries(layout.Stored(host.Layers), layout.Volatile(host.Pods), mkfs)
	if err != nil {
		return err
	}
	defer disks.Close()
	target := filepath.Join(layout.Volatile(host.Pods), "layer")
	if err := errors.Join(disks.Mount(ctx, target, sizeMiB), disks.Remove(target)); err != nil {
		return fmt.Errorf("%w; a node needs ext4, and loop devices that appear in /dev: run modprobe loop and modprobe ext4", err)
	}
	return nil
}
