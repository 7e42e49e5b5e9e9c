package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// resizeRequest is EXT4_IOC_RESIZE_FS.
const resizeRequest = 0x40086610

// CanGrowMounted reports whether this process may grow a filesystem that is in use, which takes CAP_SYS_RESOURCE.
func CanGrowMounted() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// Grow gives a volume that pods have at least a size, while they run, and reports whether it was smaller.
// One that no pod has grows at its next Attach.
func (all *Volumes) Grow(ctx context.Context, id string, sizeMiB int) (smaller bool, _ error) {
	v := all.volume(id)
	v.set(func() { smaller = v.held() && v.record.SizeMiB < sizeMiB })
	if !smaller {
		return false, nil
	}
	return true, all.change(ctx, id, func(v *volume) error {
		if !v.held() {
			return nil
		}
		return v.growMounted(v.heldMount(), sizeMiB)
	})
}

// growMounted enlarges each layer from the bottom up. Each step is safe to repeat, and the kernel journals the last.
func (v *volume) growMounted(top string, sizeMiB int) error {
	if err := v.mustExist(); err != nil || sizeMiB <= v.record.SizeMiB {
		return err
	}
	if !CanGrowMounted() {
		return errors.New("the agent lacks CAP_SYS_RESOURCE, so it grows only while no pod has it: restart its workloads")
	}
	image, err := os.OpenFile(v.contentPath(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := v.enlarge(image, sizeMiB); err != nil {
		return err
	}
	info, err := image.Stat() // an earlier attempt may have made it larger still
	if err != nil {
		return err
	}
	if err := v.resizeDevices(top); err != nil {
		return err
	}
	v.step()
	err = resizeFilesystem(top, info.Size())
	v.step()
	// The kernel zeroes the new inode tables, which a loop device does by punching holes.
	if err := errors.Join(err, fillHoles(image), image.Sync()); err != nil {
		return err
	}
	next := v.record
	next.SizeMiB = int(info.Size() >> 20)
	defer v.measure(top)
	return v.commit(next)
}

func (v *volume) resizeDevices(top string) error {
	name, over, err := devicesOf(top)
	if err != nil {
		return err
	}
	device, err := os.Open("/dev/" + name)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := resizeLoop(device); err != nil || over == "" {
		return err
	}
	v.step()
	return v.remap(over, 0)
}

func resizeFilesystem(top string, bytes int64) error {
	dir, err := os.Open(top)
	if err != nil {
		return err
	}
	defer dir.Close()
	blocks := uint64(bytes / blockSize)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), resizeRequest, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return fmt.Errorf("the kernel did not grow its filesystem (%w); once no pod has it, as in `zero restart`, it is checked and grown",
			errno)
	}
	return unix.Syncfs(int(dir.Fd()))
}
