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
)

// detachTimeout is how long an unmounted image may stay attached. The kernel lets go of one a moment late.
const detachTimeout = 10 * time.Second

// retryWhileLocked repeats an attempt for as long as it finds an image locked.
//
// Whatever uses an image holds a lock on it: a loop device for as long as it is attached, and a tool even
// after the agent that started it has died. So no image is ever attached twice, or changed under its filesystem.
func retryWhileLocked(ctx context.Context, path string, attempt func() (*os.File, error)) (*os.File, error) {
	for began := time.Now(); ; time.Sleep(time.Millisecond + time.Since(began)/10) {
		if file, err := attempt(); !errors.Is(err, fsutil.ErrLocked) {
			return file, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if time.Since(began) > detachTimeout {
			return nil, fmt.Errorf("%s is still in use: `losetup --associated` and `fuser` show by what", path)
		}
	}
}

func lockImage(path string) (*os.File, error) {
	if _, err := os.Stat(path); err != nil { // Lock would make it
		return nil, err
	}
	return fsutil.Lock(path)
}

// awaitImage opens an image that nothing else uses.
func awaitImage(ctx context.Context, path string) (*os.File, error) {
	return retryWhileLocked(ctx, path, func() (*os.File, error) { return lockImage(path) })
}

// mountImage mounts an image at a directory that it makes.
func mountImage(ctx context.Context, path, target string, flags uintptr) error {
	device, err := openLoop(ctx, path, flags)
	if err != nil {
		return err
	}
	defer device.Close()
	return mountDevice(device, target, flags)
}

// openLoop opens the loop device of an image that is to be mounted with these flags.
func openLoop(ctx context.Context, path string, flags uintptr) (*os.File, error) {
	return retryWhileLocked(ctx, path, func() (*os.File, error) {
		image, err := lockImage(path)
		if errors.Is(err, fsutil.ErrLocked) {
			return attachedLoop(path)
		} else if err != nil {
			return nil, err
		}
		defer image.Close()
		if flags&unix.MS_RDONLY == 0 {
			if err := fillHoles(image); err != nil {
				return nil, err
			}
		}
		return attachLoop(image, volumeLoop)
	})
}

// attachedLoop finds the device that has an image already, as when another mount namespace has kept a copy of its mount.
// Mounting that device again gives the same filesystem, not a second one.
func attachedLoop(path string) (*os.File, error) {
	if device := openLoopOf(path, loopsByFileName()[filepath.Base(path)]); device != nil {
		return device, nil
	}
	return nil, fsutil.ErrLocked
}

// mountDevice closes each way by which a loop device gives an image's blocks back to the host:
// discard, as from fstrim, and ext4's own zeroing of inode tables and of small extents.
func mountDevice(device *os.File, target string, flags uintptr) error {
	if err := disableDiscard(device); err != nil {
		return fmt.Errorf("turning discard off: %w", err)
	}
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(device.Name(), target, "ext4", flags|unix.MS_NOSUID|unix.MS_NODEV, "noinit_itable,errors=remount-ro"); err != nil {
		return errors.Join(fmt.Errorf("mounting %s: %w; the kernel's log has the cause", device.Name(), err), os.Remove(target))
	}
	if err := writeNumber(ext4Setting(filepath.Base(device.Name()), "extent_max_zeroout_kb"), 0); err != nil {
		return errors.Join(err, unmount(target))
	}
	return nil
}

// bindMount shows a mounted filesystem at a second directory, which it makes.
func bindMount(source, target string) error {
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return errors.Join(fmt.Errorf("mounting %s again: %w", source, err), os.Remove(target))
	}
	return nil
}

// flush writes a filesystem out. Like unmounting it reports no error, which would keep a pod from ending.
func flush(top string) {
	if dir, err := os.Open(top); err == nil {
		defer dir.Close()
		_ = unix.Syncfs(int(dir.Fd()))
	}
}

// disableDiscard looks before it writes, since writing is slow and the setting stays with a device from one image to the next.
func disableDiscard(device *os.File) error {
	setting := filepath.Join("/sys/block", filepath.Base(device.Name()), "queue/discard_max_bytes")
	if limit, err := readNumber(setting); err != nil || limit == 0 {
		return err
	}
	return writeNumber(setting, 0)
}

// unmount thaws first: a filesystem that is unmounted frozen keeps its device for good.
func unmount(target string) error {
	if mounted, _ := fsutil.IsMount(target); mounted {
		if err := thawPath(target); err != nil {
			return err
		}
	}
	return fsutil.Remove(target)
}
