package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// LoopControl is the device that hands out loop devices.
const LoopControl = "/dev/loop-control"

// firstVolumeLoop is the lowest number of a volume's device. A volume turns discard off, which outlasts it and which newer kernels
// cannot turn on again. So volumes keep to devices of their own, above those that the kernel hands out first.
const firstVolumeLoop = 8192

// attaching keeps this process's callers from racing for the same free device.
var attaching sync.Mutex

// attachLoop puts an image behind the loop device that a function picks. The device clears itself when its last user goes.
func attachLoop(image *os.File, pick func(control int) (number int, err error)) (*os.File, error) {
	control, err := os.OpenFile(LoopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Size: blockSize}
	// Direct I/O keeps the pages from being cached twice. The kernel drops the flag where the host cannot do it.
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO

	attaching.Lock()
	defer attaching.Unlock()
	for attempt := 1; ; attempt++ {
		number, err := pick(int(control.Fd()))
		if err != nil {
			return nil, fmt.Errorf("finding a free loop device: %w", err)
		}
		device, err := configureLoop(number, &config)
		// Another process may take or replace the device between the two calls.
		lost := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOENT)
		if !lost || attempt == 100 {
			return device, err
		}
		time.Sleep(time.Duration(attempt-1) * time.Millisecond)
	}
}

func configureLoop(number int, config *unix.LoopConfig) (*os.File, error) {
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		device.Close()
		return nil, fmt.Errorf("attaching %s: %w", device.Name(), err)
	}
	return device, nil
}

// resizeLoop has a device take the present length of its file.
func resizeLoop(device *os.File) error {
	if err := unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0); err != nil {
		return fmt.Errorf("resizing %s: %w", device.Name(), err)
	}
	return nil
}

func anyLoop(control int) (int, error) { return unix.IoctlRetInt(control, unix.LOOP_CTL_GET_FREE) }

// addLoop makes the device of a number, or for -1 that of the lowest number not yet made.
func addLoop(control, number int) (int, error) {
	added, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(control), unix.LOOP_CTL_ADD, uintptr(number))
	if errno != 0 {
		return 0, errno
	}
	return int(added), nil
}

// volumeLoop picks a free device from firstVolumeLoop on, or any where the host has no such numbers.
func volumeLoop(control int) (int, error) {
	number := firstVolumeLoop
	for exists(fmt.Sprintf("/sys/block/loop%d/loop", number)) { // it is attached
		number++
	}
	_, err := addLoop(control, number)
	if (err == nil || errors.Is(err, unix.EEXIST)) && exists(fmt.Sprint("/dev/loop", number)) {
		return number, nil
	}
	return anyLoop(control)
}

// discardingLoop picks a free device whose discard has not been turned off.
func discardingLoop(control int) (int, error) {
	number, err := anyLoop(control)
	if err != nil {
		return 0, err
	}
	queue := fmt.Sprintf("/sys/block/loop%d/queue/", number)
	if limit, err := readNumber(queue + "discard_max_bytes"); err != nil || limit > 0 {
		return number, nil
	}
	if possible, _ := readNumber(queue + "discard_max_hw_bytes"); possible == 0 { // as on a device that was never used
		return number, nil
	}
	// The first release gave volumes any device. Such a one would come up at every start, so it is replaced.
	if number < firstVolumeLoop && unix.IoctlSetInt(control, unix.LOOP_CTL_REMOVE, number) == nil {
		if _, err := addLoop(control, number); err == nil {
			return number, nil
		}
	}
	return addLoop(control, -1)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// backingFileName is the last part of the path of a loop device's file. The rest depends on the reader's mount namespace.
func backingFileName(device string) string {
	path, _ := os.ReadFile(filepath.Join("/sys/block", device, "loop/backing_file")) // missing on a free device
	return filepath.Base(strings.TrimSuffix(string(path), "\n"))
}

// loopsByFileName lists the attached loop devices by backingFileName.
func loopsByFileName() map[string][]string {
	devices := map[string][]string{}
	attached, _ := filepath.Glob("/sys/block/loop*/loop")
	for _, dir := range attached {
		device := filepath.Base(filepath.Dir(dir))
		name := backingFileName(device)
		devices[name] = append(devices[name], device)
	}
	return devices
}

// openLoopOf opens the one among some devices that has an image, or returns nil.
func openLoopOf(path string, candidates []string) *os.File {
	var image unix.Stat_t
	if unix.Stat(path, &image) != nil {
		return nil
	}
	for _, name := range candidates {
		device, err := os.Open("/dev/" + name)
		if err != nil {
			continue
		}
		status, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
		if err == nil && status.Device == image.Dev && status.Inode == image.Ino {
			return device
		}
		device.Close()
	}
	return nil
}
