package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
)

// imagePatience is how long an unmounted image may stay attached. The kernel lets go of one a moment late.
const imagePatience = 10 * time.Second

// whileLocked repeats an attempt for as long as it finds an image locked.
//
// Whatever uses an image holds a lock on it: a loop device for as long as it is attached, and a tool even
// after the agent that started it has died. So no image is ever attached twice, or changed under its filesystem.
func whileLocked(ctx context.Context, path string, attempt func() (*os.File, error)) (*os.File, error) {
	for began := time.Now(); ; time.Sleep(time.Millisecond + time.Since(began)/10) {
		if file, err := attempt(); !errors.Is(err, fsutil.ErrLocked) {
			return file, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if time.Since(began) > imagePatience {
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
	return whileLocked(ctx, path, func() (*os.File, error) { return lockImage(path) })
}

// mountImage mounts an image at a directory that it makes.
func mountImage(ctx context.Context, path, target string, flags uintptr) error {
	device, err := whileLocked(ctx, path, func() (*os.File, error) {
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
		return attachLoop(image)
	})
	if err != nil {
		return err
	}
	defer device.Close()
	return mountDevice(device, target, flags)
}

// attachedLoop finds the device that has an image already, as when another mount namespace has kept a copy of its mount.
// Mounting that device again gives the same filesystem, not a second one.
func attachedLoop(path string) (*os.File, error) {
	var image unix.Stat_t
	if err := unix.Stat(path, &image); err != nil {
		return nil, err
	}
	attached, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, entry := range attached {
		if backing, _ := os.ReadFile(entry); filepath.Base(string(bytes.TrimSpace(backing))) != filepath.Base(path) {
			continue
		}
		device, err := os.OpenFile("/dev/"+filepath.Base(filepath.Dir(filepath.Dir(entry))), os.O_RDWR, 0)
		if err != nil {
			continue
		}
		if status, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err == nil && status.Device == image.Dev &&
			status.Inode == image.Ino {
			return device, nil
		}
		device.Close()
	}
	return nil, fsutil.ErrLocked
}

// mountDevice closes each way by which a loop device gives an image's blocks back to the host:
// discard, as from fstrim, and ext4's own zeroing of inode tables and of small extents.
func mountDevice(device *os.File, target string, flags uintptr) error {
	if err := setDiscard(device, false); err != nil {
		return fmt.Errorf("turning discard off: %w", err)
	}
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(device.Name(), target, "ext4", flags|unix.MS_NOSUID|unix.MS_NODEV, "noinit_itable,errors=remount-ro"); err != nil {
		return errors.Join(fmt.Errorf("mounting %s: %w; the kernel's log has the cause", device.Name(), err), os.Remove(target))
	}
	if err := os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device.Name()), "extent_max_zeroout_kb"), []byte("0"),
		0); err != nil {
		return errors.Join(err, unmount(target))
	}
	return nil
}

// setDiscard changes a setting that stays with a loop device from one image to the next. Writing it is slow, so it looks first.
func setDiscard(device *os.File, on bool) error {
	queue := filepath.Join("/sys/block", filepath.Base(device.Name()), "queue")
	limit, err := os.ReadFile(filepath.Join(queue, "discard_max_bytes"))
	if err != nil || on == (string(limit) != "0\n") {
		return err
	}
	limit = []byte("0")
	if on {
		limit, err = os.ReadFile(filepath.Join(queue, "discard_max_hw_bytes"))
		if err != nil || string(limit) == "0\n" {
			return err
		}
	}
	return os.WriteFile(filepath.Join(queue, "discard_max_bytes"), limit, 0)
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
