package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
)

// adoptImages takes over each image that is still behind a loop device. The others were left by a crash or a reboot.
func (t *Temporaries) adoptImages() error {
	entries, err := os.ReadDir(t.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || len(entries) == 0 {
		return err
	}
	attached := loopsByFileName()
	for _, entry := range entries {
		image := filepath.Join(t.dir, entry.Name())
		name, err := url.PathUnescape(entry.Name())
		if err != nil {
			continue // not ours
		}
		device := openLoopOf(image, attached[entry.Name()])
		if device == nil {
			if err := fsutil.Remove(image); err != nil {
				return err
			}
			continue
		}
		// One that cannot be reached must not keep the node's other pods down.
		if err := t.adopt(filepath.Join(t.mounts, name), image, device); err != nil {
			slog.Warn("cannot take over a temporary disk", "image", image, "error", err)
		}
		device.Close()
	}
	return nil
}

// Has reports whether a mount point's filesystem is known. One that the first release made is not, until AdoptUnnamed.
func (t *Temporaries) Has(target string) bool { return t.find(target) != nil }

// AdoptUnnamed takes over a filesystem of the first release, whose image has no name, by the number of its device.
func (t *Temporaries) AdoptUnnamed(target string, number uint64) error {
	sysfs, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	if err != nil {
		return err
	}
	device, err := os.Open("/dev/" + filepath.Base(sysfs))
	if err != nil {
		return err
	}
	defer device.Close()
	// While it is open the device cannot pass to another image. The kernel shows a file with no name as "#INODE (deleted)".
	if !strings.HasPrefix(backingFileName(filepath.Base(sysfs)), "#") {
		return fmt.Errorf("%s holds no temporary disk", device.Name())
	}
	return t.adopt(target, "", device)
}

func (t *Temporaries) adopt(target, image string, device *os.File) error {
	root, err := openFilesystem(device.Name(), "rw")
	if errors.Is(err, unix.EBUSY) { // an error has made it read-only
		root, err = openFilesystem(device.Name(), "ro")
	}
	if err != nil {
		return fmt.Errorf("opening the filesystem of %s: %w", device.Name(), err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.disks[target] != nil {
		return root.Close()
	}
	t.disks[target] = newTemporary(filepath.Base(device.Name()), image, root)
	t.budget.measuredAt = time.Time{}
	loop.Wake(t.added)
	return nil
}

// openFilesystem opens the root of a device's filesystem, with no mount point. Where that is mounted already, it is the same filesystem.
func openFilesystem(device, mode string) (*os.File, error) {
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := errors.Join(unix.FsconfigSetString(config, "source", device), unix.FsconfigSetFlag(config, mode)); err != nil {
		return nil, err
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, err
	}
	defer unix.Close(mount)
	root, err := unix.Openat(mount, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(root), device), nil
}
