package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Where the kernel can make snapshots, a volume is mounted from a device-mapper device over its loop device, since none can be put
// under a filesystem that is mounted. That device is named after the loop device, so no image can get two, whichever agent asks.
const mappedPrefix = "zero-"

// The targets of a volume's device: the first while it has no snapshot.
const linearTarget, originTarget = "linear", "snapshot-origin"

func (m mapped) loop() string { return strings.TrimPrefix(string(m), mappedPrefix) }

// devicesOf names the loop device under a mounted volume, and the device between them, if there is one.
func devicesOf(top string) (loop string, over mapped, _ error) {
	var stat unix.Stat_t
	if err := unix.Stat(top, &stat); err != nil {
		return "", "", &fs.PathError{Op: "stat", Path: top, Err: err}
	}
	dir := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	if name, err := os.ReadFile(dir + "/dm/name"); err == nil {
		over = mapped(strings.TrimSpace(string(name)))
		return over.loop(), over, nil
	}
	path, err := os.Readlink(dir)
	return filepath.Base(path), "", err
}

// wholeLoop is a table of a volume's device, at the present size of its loop device.
func (m mapped) wholeLoop(target string) (table, error) {
	sectors, err := readNumber(filepath.Join("/sys/block", m.loop(), "size"))
	t := table{sectors: sectors, target: target, args: "/dev/" + m.loop()}
	if target == linearTarget {
		t.args += " 0"
	}
	return t, err
}

func (m mapped) setTarget(target string) error {
	t, err := m.wholeLoop(target)
	if err != nil {
		return err
	}
	return m.replace(t, 0)
}

// remap brings a volume's device up to date, after a change of its size or by some in the number of its snapshots.
func (v *volume) remap(m mapped, snapshots int) error {
	v.mapping.Lock()
	defer v.mapping.Unlock()
	v.snapshots[m] += snapshots
	if v.snapshots[m] > 0 {
		return m.setTarget(originTarget)
	}
	delete(v.snapshots, m)
	return m.setTarget(linearTarget)
}

func (v *volume) hasSnapshotDevices() bool {
	v.mapping.Lock()
	defer v.mapping.Unlock()
	return len(v.snapshots) > 0
}

// mountVolume mounts the content for writing.
func (v *volume) mountVolume(ctx context.Context, target string) error {
	loop, err := openLoop(ctx, v.contentPath(), 0)
	if err != nil {
		return err
	}
	defer loop.Close()
	if v.checkSnapshots() != nil {
		return mountDevice(loop, target, 0)
	}
	device, err := v.mapLoop(loop)
	if err != nil {
		// The loop device is busy if an earlier release's mount of it lives on. Either way, the pod comes first.
		slog.Warn("cannot map a volume, so its snapshots will pause it for the whole copy", "volume", v.record.Name, "error", err)
		return mountDevice(loop, target, 0)
	}
	defer device.Close()
	return mountDevice(device, target, 0)
}

// mapLoop opens the device over a loop device, which it makes unless a view or another mount has kept it.
func (v *volume) mapLoop(loop *os.File) (*os.File, error) {
	if err := disableDiscard(loop); err != nil {
		return nil, err
	}
	m := mapped(mappedPrefix + filepath.Base(loop.Name()))
	for attempt := 1; ; attempt++ {
		device, err := v.openOrMap(m)
		// The kernel may be in the middle of removing it.
		leaving := errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOENT) || errors.Is(err, errNameTaken)
		if !leaving || attempt == 100 {
			return device, err
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
	}
}

func (v *volume) openOrMap(m mapped) (*os.File, error) {
	target, _, err := m.status()
	if err == nil && target != "" {
		return m.open()
	}
	// One with no table was left by an agent that was killed as it made it.
	if err := errors.Join(unlessRemoved(err), m.removeWhenUnused()); err != nil {
		return nil, err
	}
	t, err := m.wholeLoop(linearTarget)
	if err != nil {
		return nil, err
	}
	device, err := v.createMapped(m, t, 0)
	if err != nil {
		return nil, err
	}
	if err := m.resume(); err != nil {
		device.Close()
		return nil, err
	}
	return device, nil
}

var errNameTaken = errors.New("device-mapper has a device of that name")

// createMapped makes a device whose table is loaded and not yet in force. Like a loop device, it goes when its last user does.
func (all *Volumes) createMapped(m mapped, t table, flags uint32) (*os.File, error) {
	err := mapperCall{command: unix.DM_DEV_CREATE, name: string(m), uuid: all.owner + string(m)}.run()
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%w: %s", errNameTaken, m)
	} else if err != nil {
		return nil, err
	}
	all.step()
	var device *os.File
	err = m.load(t, flags)
	if err == nil {
		all.step()
		device, err = m.open()
	}
	if err := errors.Join(err, m.removeWhenUnused()); err != nil {
		if device != nil {
			device.Close()
		}
		return nil, err
	}
	return device, nil
}

// ownerOf starts the uuids of a node's devices. No other agent on the kernel has that directory, whatever its paths.
func ownerOf(dir string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	return fmt.Sprintf("ZERO-%x-%x-", stat.Dev, stat.Ino), nil
}

// ownMapped lists the node's devices. It loads no module.
func (all *Volumes) ownMapped() (own []mapped, _ error) {
	if !exists(mapperLoaded) || !exists(mapperControl) {
		return nil, nil
	}
	names, err := listMapped()
	for _, m := range names {
		if !strings.HasPrefix(string(m), mappedPrefix) {
			continue
		}
		if header, err := m.describe(); err == nil && strings.HasPrefix(unix.ByteSliceToString(header.Uuid[:]), all.owner) {
			own = append(own, m)
		}
	}
	return own, err
}

// sweepMapped undoes what an earlier agent's views did, and removes the devices that it had half made.
func (all *Volumes) sweepMapped() error {
	own, err := all.ownMapped()
	var origins []mapped
	for _, m := range own {
		target, _, statusErr := m.status()
		err = errors.Join(err, unlessRemoved(statusErr))
		switch target {
		case snapshotTarget:
			err = errors.Join(err, m.revoke())
		case originTarget:
			origins = append(origins, m)
		}
		err = errors.Join(err, m.removeWhenUnused())
	}
	if err != nil { // a snapshot that is left would follow the volume's writes without a sign
		return err
	}
	for _, m := range origins {
		if setErr := m.setTarget(linearTarget); setErr != nil {
			if _, statusErr := m.describe(); statusErr == nil { // it has not gone meanwhile
				err = errors.Join(err, setErr)
			}
		}
	}
	return err
}
