package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/link"
)

// What the top of a volume's filesystem holds, beside lost+found.
const (
	dataDir         = "data"  // all that a pod sees
	initializedMark = "owned" // present once dataDir has been given an owner
	seedDir         = "seed"  // a new volume's first files, until they replace the empty dataDir
)

// agentHolder is the holder of the mounts that this process makes for its own work. A view adds a dot and a number.
const agentHolder = "work"

// AttachRequest is what a pod asks of a volume. Its SizeMiB is always set.
type AttachRequest struct {
	link.PodVolume
	// Holder is the pod's id.
	Holder string
	// Owner is called only for a new volume, which it gets. It is numbered as inside the pod.
	Owner func() (fsutil.Owner, error)
	// Seed, if set, gives a new volume its first files. It gets an empty directory, whose owner and mode it may change.
	Seed func(dir string) error
}

// Attach makes or grows a volume as need be, mounts it, and returns the directory of its files.
func (all *Volumes) Attach(ctx context.Context, request AttachRequest, report Progress) (dir string, err error) {
	report("waiting for other work on it to finish")
	err = all.change(ctx, request.ID, func(v *volume) error {
		if err := v.release(request.Holder); err != nil {
			return err
		}
		top := v.mountPoint(request.Holder)
		if err := v.mountFor(ctx, top, request, report); err != nil {
			return err
		}
		v.set(func() { v.holders = append(v.holders, request.Holder) })
		defer v.measure(top)
		dir = filepath.Join(top, dataDir)
		return v.initialize(top, request, report)
	})
	return dir, err
}

// mountFor gives each further holder of a shared volume a bind mount. All then use one filesystem, with one page cache and one set of
// locks, and it stays mounted until the last lets go.
func (v *volume) mountFor(ctx context.Context, top string, request AttachRequest, report Progress) error {
	if request.Shared && v.held() && (request.SizeMiB <= v.record.SizeMiB || CanGrowMounted()) {
		if err := v.growMounted(v.heldMount(), request.SizeMiB); err != nil {
			return err
		}
		return bindMount(v.heldMount(), top)
	}
	if err := v.mustBeFree(); err != nil {
		return err
	}
	if !request.Exists && v.record.Content == "" {
		report("creating it")
		if err := v.create(ctx, request); err != nil {
			return err
		}
	}
	return v.mountContent(ctx, top, request.SizeMiB, report)
}

func (v *volume) create(ctx context.Context, request AttachRequest) error {
	if _, err := os.Stat(v.path(recordName)); err == nil { // it could not be read, and may hold data
		return v.mustExist()
	}
	if err := v.stage(v.id, request.SizeMiB, func(image *os.File) error { return v.format(ctx, image) }); err != nil {
		return err
	}
	return v.install(request.VolumeRef, v.id)
}

// Release takes a volume from a holder, if that has it.
func (all *Volumes) Release(id, holder string) error {
	v, held := all.volume(id), false
	v.set(func() { held = slices.Contains(v.holders, holder) })
	if !held {
		return nil
	}
	return all.change(context.Background(), id, func(v *volume) error { return v.release(holder) })
}

func (v *volume) release(holder string) error {
	i, top := slices.Index(v.holders, holder), v.mountPoint(holder)
	if i < 0 {
		return nil
	}
	v.measure(top)
	if len(v.holders) > 1 { // only the last unmount would put the pod's writes on the disk
		flush(top)
	}
	if err := unmount(top); err != nil {
		return err
	}
	v.set(func() { v.holders = slices.Delete(v.holders, i, i+1) })
	return nil
}

func (v *volume) held() bool { return len(v.holders) > 0 }

// heldMount is a mount point of a volume that is held.
func (v *volume) heldMount() string { return v.mountPoint(v.holders[0]) }

func (v *volume) mustBeFree() error {
	if v.held() {
		return fmt.Errorf("the pod %s still has it; wait until that has stopped", v.holders[0])
	}
	return nil
}

func (v *volume) mountPoint(holder string) string { return filepath.Join(v.mounts, v.id+"."+holder) }

type volumeUsage struct{ mib, inodesPercent int }

func (v *volume) measure(top string) {
	var stat unix.Statfs_t
	if unix.Statfs(top, &stat) != nil || stat.Files == 0 {
		return
	}
	v.set(func() {
		v.usage.mib = max(0, v.record.SizeMiB-int(stat.Bavail*uint64(stat.Bsize)>>20))
		v.usage.inodesPercent = 100 - int(stat.Ffree*100/stat.Files)
	})
}

// mountContent mounts the volume, having grown it to this size if it is smaller.
func (v *volume) mountContent(ctx context.Context, target string, sizeMiB int, report Progress) error {
	if err := v.mustExist(); err != nil {
		return err
	}
	content := v.contentPath()
	info, err := os.Stat(content)
	if err != nil {
		return err
	}
	// An image that is larger than its record says was being grown, and that must be finished.
	unfinished := int(info.Size()>>20) > v.record.SizeMiB
	sizeMiB = max(sizeMiB, int(info.Size()>>20))
	if sizeMiB <= v.record.SizeMiB {
		report("mounting it")
		return v.mountVolume(ctx, target)
	}
	report(fmt.Sprintf("growing it to %d MiB", sizeMiB))
	// A view keeps the tools from the image. And growth in place that was cut short may have its superblock in the journal alone.
	if inUse := v.hasSnapshotDevices() && CanGrowMounted(); v.record.Superblock == nil && (inUse || unfinished) {
		if err := v.mountVolume(ctx, target); err != nil {
			return err
		}
		if inUse {
			err = v.growMounted(target, sizeMiB)
			if err == nil {
				return nil
			}
		}
		if err := errors.Join(err, unmount(target)); err != nil {
			return err
		}
	}
	if err := v.grow(ctx, content, sizeMiB); err != nil {
		return err
	}
	report("mounting it")
	return v.mountVolume(ctx, target)
}

// adoptMounts learns from the mount points' names who holds what.
func (all *Volumes) adoptMounts() error {
	entries, err := os.ReadDir(all.mounts)
	for _, entry := range entries {
		id, holder, _ := strings.Cut(entry.Name(), ".")
		top := filepath.Join(all.mounts, entry.Name())
		if mounted, _ := fsutil.IsMount(top); mounted && !strings.HasPrefix(holder+".", agentHolder+".") {
			v := all.volume(id)
			v.holders = append(v.holders, holder)
			err = errors.Join(err, thawPath(top))
		} else {
			err = errors.Join(err, unmount(top))
		}
	}
	return err
}
