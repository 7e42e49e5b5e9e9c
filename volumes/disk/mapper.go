package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file has device-mapper's ioctls. Nothing here suspends a device but for the length of one call, so a killed agent leaves none
// suspended.

const (
	// mapperControl loads device-mapper's module when it is opened.
	mapperControl = "/dev/mapper/control"
	// mapperLoaded exists once that is loaded.
	mapperLoaded = "/sys/class/misc/device-mapper"
	sectorSize   = 512
	// udevFlags go with each event. As libdevmapper's PRIMARY_SOURCE, DISABLE_DISK_RULES and DISABLE_SUBSYSTEM_RULES, they keep udev
	// from probing a device, and from linking to it by the filesystem's id, which a volume shares with its snapshots.
	udevFlags = (0x40 | 0x04 | 0x02) << 16
)

// table maps all of a device to one target.
type table struct {
	sectors      int64
	target, args string
}

// mapperCall is one request. Only a new device takes a uuid, and only a load a table.
type mapperCall struct {
	command    uintptr
	name, uuid string
	flags      uint32
	table      *table
}

func (c mapperCall) encode(size int) ([]byte, error) {
	header := unix.DmIoctl{Version: [3]uint32{4, 0, 0}, Data_size: uint32(size), Data_start: unix.SizeofDmIoctl, Flags: c.flags,
		Event_nr: udevFlags}
	copy(header.Name[:], c.name)
	copy(header.Uuid[:], c.uuid)
	buffer := make([]byte, size)
	if c.table != nil {
		header.Target_count = 1
		target := unix.DmTargetSpec{Length: uint64(c.table.sectors)}
		copy(target.Target_type[:], c.table.target)
		copy(buffer[unix.SizeofDmIoctl+unix.SizeofDmTargetSpec:], c.table.args)
		if _, err := binary.Encode(buffer[unix.SizeofDmIoctl:], binary.NativeEndian, target); err != nil {
			return nil, err
		}
	}
	_, err := binary.Encode(buffer, binary.NativeEndian, header)
	return buffer, err
}

// do returns the answer's header and what follows it.
func (c mapperCall) do() (header unix.DmIoctl, data []byte, _ error) {
	control, err := os.OpenFile(mapperControl, os.O_RDWR, 0)
	if err != nil {
		return header, nil, err
	}
	defer control.Close()
	for size := 4 << 10; ; size *= 4 {
		buffer, err := c.encode(size)
		if err != nil {
			return header, nil, err
		}
		if err := ioctlWithoutSignals(control, c.command, buffer); err != nil {
			return header, nil, fmt.Errorf("device-mapper, for %q: %w", c.name, err)
		}
		if _, err := binary.Decode(buffer, binary.NativeEndian, &header); err != nil {
			return header, nil, err
		}
		if header.Flags&unix.DM_BUFFER_FULL_FLAG == 0 {
			return header, buffer[min(header.Data_start, header.Data_size):header.Data_size], nil
		}
	}
}

func (c mapperCall) run() error {
	_, _, err := c.do()
	return err
}

// ioctlWithoutSignals blocks signals, since one that comes while a device changes tables makes the kernel drop the new table.
func ioctlWithoutSignals(file *os.File, command uintptr, buffer []byte) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), command, uintptr(unsafe.Pointer(&buffer[0])))
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil); err != nil || errno == 0 {
		return err
	}
	return errno
}

// CheckSnapshotTarget says why the kernel cannot make snapshots, if it cannot. Asking loads the modules.
func CheckSnapshotTarget() error {
	return mapperCall{command: unix.DM_GET_TARGET_VERSION, name: "snapshot"}.run()
}

// mapped is the name of a device-mapper device.
type mapped string

func (m mapped) load(t table, flags uint32) error {
	return mapperCall{command: unix.DM_TABLE_LOAD, name: string(m), flags: flags, table: &t}.run()
}

// resume puts the loaded table in force. It holds requests back only until those in flight have ended.
func (m mapped) resume() error {
	return mapperCall{command: unix.DM_DEV_SUSPEND, name: string(m), flags: unix.DM_SKIP_LOCKFS_FLAG}.run()
}

func (m mapped) replace(t table, flags uint32) error {
	if err := m.load(t, flags); err != nil {
		return err
	}
	return m.resume()
}

// removeWhenUnused has the kernel remove the device as soon as nothing has it open or mounted, which may be now.
func (m mapped) removeWhenUnused() error {
	return unlessRemoved(mapperCall{command: unix.DM_DEV_REMOVE, name: string(m), flags: unix.DM_DEFERRED_REMOVE}.run())
}

func unlessRemoved(err error) error {
	if errors.Is(err, unix.ENXIO) {
		return nil
	}
	return err
}

func (m mapped) describe() (unix.DmIoctl, error) {
	header, _, err := mapperCall{command: unix.DM_DEV_STATUS, name: string(m)}.do()
	return header, err
}

// status gives the target of the table in force, and what that says of itself. Both are empty if there is none.
func (m mapped) status() (target, status string, _ error) {
	header, data, err := mapperCall{command: unix.DM_TABLE_STATUS, name: string(m)}.do()
	if err != nil || header.Target_count == 0 {
		return "", "", err
	}
	var spec unix.DmTargetSpec
	n, err := binary.Decode(data, binary.NativeEndian, &spec)
	return unix.ByteSliceToString(spec.Target_type[:]), unix.ByteSliceToString(data[n:]), err
}

// open uses the kernel's own node, so it does not wait for udev. It gives ENXIO or ENOENT if the device has gone.
func (m mapped) open() (*os.File, error) {
	before, err := m.describe()
	if err != nil {
		return nil, err
	}
	device, err := os.Open(fmt.Sprint("/dev/dm-", unix.Minor(before.Dev)))
	if err != nil {
		return nil, err
	}
	// Its number may have passed to another meanwhile. While it is open, it cannot.
	after, err := m.describe()
	if err == nil && after.Dev != before.Dev {
		err = unix.ENXIO
	}
	if err != nil {
		device.Close()
		return nil, err
	}
	return device, nil
}

// listMapped lists all of the kernel's devices, even those that have no table and so are not in /sys.
func listMapped() (names []mapped, _ error) {
	const nextAt, nameAt = 8, 12 // in struct dm_name_list
	_, data, err := mapperCall{command: unix.DM_LIST_DEVICES}.do()
	for len(data) > nameAt && !bytes.Equal(data[:nextAt], make([]byte, nextAt)) {
		names = append(names, mapped(unix.ByteSliceToString(data[nameAt:])))
		next := binary.NativeEndian.Uint32(data[nextAt:])
		if next == 0 {
			break
		}
		data = data[next:]
	}
	return names, err
}
