package disk

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// LoopControl is the device that hands out loop devices.
const LoopControl = "/dev/loop-control"

// attaching keeps this process's callers from racing for the same free device.
var attaching sync.Mutex

// attachLoop puts an image behind a free loop device, which clears itself when its last user goes.
func attachLoop(image *os.File) (*os.File, error) {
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
	for range 100 {
		var device *os.File
		// Another process may take the device between the two calls.
		device, err = configureFree(control, &config)
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return device, err
		}
	}
	return nil, err
}

func configureFree(control *os.File, config *unix.LoopConfig) (*os.File, error) {
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("finding a free loop device: %w", err)
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		device.Close()
		return nil, fmt.Errorf("attaching %s: %w", device.Name(), err)
	}
	return device, nil
}
