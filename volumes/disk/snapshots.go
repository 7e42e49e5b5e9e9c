package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/link"
)

// Progress is told in words how far some work has come. It is called often.
type Progress func(string)

// Snapshot is an image that is kept beside a volume's content.
type Snapshot struct {
	ID string
	// Bytes is what it takes of the node's disk.
	Bytes int64
	// Paused is how long writes waited while it was made.
	Paused time.Duration
}

func (v *volume) describe(id string) Snapshot {
	var stat unix.Stat_t
	if unix.Stat(v.path(id+imageSuffix), &stat) != nil {
		return Snapshot{}
	}
	return Snapshot{ID: id, Bytes: stat.Blocks * 512}
}

// Snapshot copies a volume as it is at one instant.
func (all *Volumes) Snapshot(ctx context.Context, volumeID, id string, report Progress) (made Snapshot, err error) {
	defer all.volume(volumeID).lockAgentMount()()
	err = all.change(ctx, volumeID, func(v *volume) (err error) {
		var paused time.Duration
		if !v.has(id + imageSuffix) {
			err = v.build(id, imageSuffix, func(image *os.File) (err error) {
				paused, err = v.copyContent(ctx, image, report)
				report("writing the copy to the disk")
				return err
			})
		}
		made = v.describe(id)
		made.Paused = paused
		return err
	})
	return made, err
}

func (v *volume) lockAgentMount() (done func()) {
	v.agentMount.Lock()
	return v.agentMount.Unlock
}

// mounted does some work on the volume's filesystem, which it mounts if no pod has.
func (v *volume) mounted(ctx context.Context, report Progress, work func(top string) error) error {
	if v.held() {
		return work(v.heldMount())
	}
	top := v.mountPoint(agentHolder)
	if err := v.mountContent(ctx, top, 0, report); err != nil {
		return err
	}
	return errors.Join(work(top), unmount(top))
}

func (v *volume) copyContent(ctx context.Context, to *os.File, report Progress) (paused time.Duration, err error) {
	if err := v.mustExist(); err != nil {
		return 0, err
	}
	from, err := os.Open(v.path(v.record.Content + imageSuffix))
	if err != nil {
		return 0, err
	}
	defer from.Close()
	err = v.mounted(ctx, report, func(top string) (err error) {
		paused, err = v.whileFrozen(top, func() error {
			spans, err := writtenSpans(from)
			if err != nil {
				return err
			}
			if err := errors.Join(to.Truncate(int64(v.record.SizeMiB)<<20), v.reserve(to, spans...)); err != nil {
				return err
			}
			return copySpans(ctx, to, from, spans, report)
		})
		return err
	})
	if !v.held() {
		paused = 0
	}
	return paused, err
}

// DeleteSnapshot removes a snapshot.
func (all *Volumes) DeleteSnapshot(ctx context.Context, volumeID, id string) error {
	return all.change(ctx, volumeID, func(v *volume) error {
		if id == v.record.Content {
			return errors.New("that snapshot has become the volume's content")
		}
		if err := fsutil.Remove(v.path(id + imageSuffix)); err != nil || !v.has("") {
			return err
		}
		return fsutil.SyncDir(v.path(""))
	})
}

// Restore gives a volume that nothing holds a copy of a snapshot as its content, under a new id and at the volume's size.
// It returns what that replaced.
func (all *Volumes) Restore(ctx context.Context, ref link.VolumeRef, snapshot, id string, report Progress) (Snapshot, error) {
	if err := all.change(ctx, ref.ID, func(v *volume) error {
		if err := v.mustExist(); err != nil || v.has(id+stagedSuffix) || v.has(id+imageSuffix) {
			return err
		}
		from, err := os.Open(v.path(snapshot + imageSuffix))
		if err != nil {
			return err
		}
		defer from.Close()
		spans, err := writtenSpans(from)
		if err != nil {
			return err
		}
		info, err := from.Stat()
		if err != nil {
			return err
		}
		return v.stage(id, max(v.record.SizeMiB, int(info.Size()>>20)), func(image *os.File) error {
			if err := copySpans(ctx, image, from, spans, report); err != nil {
				return err
			}
			report("checking the copy")
			return v.checkAndResize(ctx, image)
		})
	}); err != nil {
		return Snapshot{}, err
	}
	return all.Install(ctx, ref, id)
}

// Stage makes an image for Install, of the files that fill writes to an empty directory. The volume, which need not exist, stays as it is.
// Fill reports whether it has given the directory an owner.
func (all *Volumes) Stage(ctx context.Context, volumeID, id string, sizeMiB int, fill func(dir string) (owned bool, err error)) error {
	v := all.volume(volumeID) // this may take hours, so it does not lock the volume against its pods
	defer v.lockAgentMount()()
	return v.stage(id, sizeMiB, func(image *os.File) error {
		if err := v.format(ctx, image); err != nil {
			return err
		}
		device, err := attachLoop(image, volumeLoop)
		if err != nil {
			return err
		}
		defer device.Close()
		top := v.mountPoint(agentHolder)
		if err := mountDevice(device, top, 0); err != nil {
			return err
		}
		v.step()
		return errors.Join(populate(top, fill), unmount(top))
	})
}

func populate(top string, fill func(dir string) (owned bool, err error)) error {
	dir, err := os.Open(top)
	if err != nil {
		return err
	}
	defer dir.Close()
	// The mark is made first, as the files may leave no room for it.
	data, mark := filepath.Join(top, dataDir), filepath.Join(top, initializedMark)
	if err := errors.Join(os.Mkdir(data, 0o755), os.WriteFile(mark, nil, 0o600)); err != nil {
		return err
	}
	owned, err := fill(data)
	if err == nil && !owned {
		err = os.Remove(mark)
	}
	if err != nil {
		return err
	}
	return unix.Syncfs(int(dir.Fd())) // unmounting reports no error of writing
}

// Install makes a staged image the content of a volume that nothing holds. It returns what that replaced, if anything.
func (all *Volumes) Install(ctx context.Context, ref link.VolumeRef, id string) (replaced Snapshot, err error) {
	err = all.change(ctx, ref.ID, func(v *volume) error {
		if err := v.install(ref, id); err != nil || v.record.Replaced == "" {
			return err
		}
		// Failing to shrink it costs only space.
		if image, err := lockImage(v.path(v.record.Replaced + imageSuffix)); err == nil {
			_ = punchUnwritten(image)
			image.Close()
		}
		replaced = v.describe(v.record.Replaced)
		return nil
	})
	return replaced, err
}

// Read shows a function a directory that nothing changes meanwhile: the files of a snapshot or, with none named, of the volume.
// A volume that a pod has is copied for this, and one that none has is kept from pods.
func (all *Volumes) Read(ctx context.Context, volumeID, snapshot string, report Progress, read func(dir string) error) error {
	v := all.volume(volumeID)
	defer v.lockAgentMount()()
	readData := func(top string) error { return read(filepath.Join(top, dataDir)) }
	source := v.path(snapshot + imageSuffix)
	if snapshot == "" {
		source = v.path(agentHolder + partialSuffix)
		defer os.Remove(source)
		inPlace := false
		err := all.change(ctx, volumeID, func(v *volume) error {
			inPlace = !v.held()
			if inPlace {
				return v.mounted(ctx, report, readData)
			}
			image, err := v.newImage(agentHolder)
			if err != nil {
				return err
			}
			defer image.Close()
			_, err = v.copyContent(ctx, image, report)
			return err
		})
		if err != nil || inPlace {
			return err
		}
	}
	top := v.mountPoint(agentHolder)
	if err := mountImage(ctx, source, top, unix.MS_RDONLY); err != nil {
		return fmt.Errorf("opening the snapshot: %w", err)
	}
	return errors.Join(readData(top), unmount(top))
}
