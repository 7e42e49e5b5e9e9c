package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
)

const (
	snapshotTarget = "snapshot"
	// chunkSectors is how much is copied at the first write to any part of it. The kernel keeps 32 bytes for each such chunk.
	chunkSectors = 64 << 10 / sectorSize
	// A store starts with an eighth of the node's room, within these bounds. It doubles as it fills, by at most the larger.
	minStoreMiB, maxStoreStepMiB = 4, 1024
	storePoll                    = 50 * time.Millisecond
)

// cowSnapshot is a device that keeps showing a mounted volume as it was. Before each chunk of the volume is first overwritten, the
// kernel copies it to a store. If the store is full or fails, the kernel gives up the snapshot, and the write goes ahead.
//
// Nothing of it outlasts its last user or a reboot: the store is a file with no name, and the kernel alone knows what is where in it.
type cowSnapshot struct {
	volume       *volume
	origin, name mapped
	sizeMiB      int
	// originDevice stays open, so that a pod that starts meanwhile writes through the same device.
	originDevice, device, store, storeLoop *os.File
	// counted means that the origin has been told of it.
	counted bool

	stopGrowing context.CancelFunc
	growing     sync.WaitGroup
}

// tryCOWSnapshot gives nil for a volume that is mounted straight from its loop device, as by an earlier release.
func (v *volume) tryCOWSnapshot(top string) (*cowSnapshot, error) {
	_, origin, err := devicesOf(top)
	if err != nil || origin == "" {
		return nil, err
	}
	header, err := origin.describe()
	if err != nil {
		return nil, err
	}
	// Freezing does not empty the journal of a filesystem that has failed, and a snapshot's device is read-only.
	if count, _ := readNumber(ext4Setting(fmt.Sprint("dm-", unix.Minor(header.Dev)), "errors_count")); count > 0 {
		return nil, errors.New("its filesystem has errors")
	}
	return v.newCOWSnapshot(origin)
}

// newCOWSnapshot readies a snapshot of a volume's device. It is of the instant at which its name is resumed.
func (v *volume) newCOWSnapshot(origin mapped) (_ *cowSnapshot, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &cowSnapshot{volume: v, origin: origin, name: mapped(fmt.Sprint(origin, "-", rand.Text()[:8])), stopGrowing: cancel}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	s.originDevice, err = origin.open()
	if err != nil {
		return nil, err
	}
	t, err := origin.wholeLoop(snapshotTarget)
	if err != nil {
		return nil, err
	}
	s.sizeMiB = int(t.sectors * sectorSize >> 20)
	if err := s.makeStore(); err != nil {
		return nil, err
	}
	t.args += fmt.Sprintf(" %s N %d", s.storeLoop.Name(), chunkSectors)
	s.device, err = v.createMapped(s.name, t, unix.DM_READONLY_FLAG)
	if err != nil {
		return nil, err
	}
	// This must follow the load: an origin learns the size of its snapshots' chunks only as its own table comes into force.
	s.counted = true
	if err := v.remap(origin, 1); err != nil {
		return nil, err
	}
	s.growing.Go(func() { s.growStore(ctx) })
	return s, nil
}

func (s *cowSnapshot) makeStore() (err error) {
	v := s.volume
	s.store, err = unnamedFile(v.path(""))
	if err != nil {
		return err
	}
	disableCopyOnWrite(s.store)
	if err := v.enlarge(s.store, min(s.sizeMiB, maxStoreStepMiB, max(minStoreMiB, v.RoomMiB()/8))); err != nil {
		return err
	}
	s.storeLoop, err = attachLoop(s.store, volumeLoop)
	return err
}

// growStore keeps reserved room ahead of the pod's writes, up to the volume's size, which is the most that they can need.
func (s *cowSnapshot) growStore(ctx context.Context) {
	for loop.Sleep(ctx, storePoll) {
		usedMiB, totalMiB, err := s.use()
		if err != nil || totalMiB >= s.sizeMiB {
			continue // it may not be in force yet
		}
		step := min(totalMiB, maxStoreStepMiB)
		// If the node has no room, it may have at the next look. Otherwise the store fills, and check says so.
		if totalMiB-usedMiB <= step/2 && s.volume.enlarge(s.store, min(s.sizeMiB, totalMiB+step)) == nil {
			_ = resizeLoop(s.storeLoop)
		}
	}
}

// use gives an error once the kernel has given the snapshot up.
func (s *cowSnapshot) use() (usedMiB, totalMiB int, _ error) {
	_, status, err := s.name.status()
	if err != nil {
		return 0, 0, err
	}
	var used, total int64
	if _, err := fmt.Sscanf(status, "%d/%d", &used, &total); err != nil {
		return 0, 0, fmt.Errorf("the kernel gave up the snapshot (%q), since %s could not keep all that was overwritten while it was "+
			"read; the volume is unharmed: free space there, or try again when less is written", status, s.volume.dir)
	}
	return int(used * sectorSize >> 20), int(total * sectorSize >> 20), nil
}

func (s *cowSnapshot) check() error {
	_, _, err := s.use()
	return err
}

// revoke has a snapshot's device fail every read, and let go of its store and the volume, whoever still has it open.
func (m mapped) revoke() error {
	return unlessRemoved(m.replace(table{sectors: chunkSectors, target: "error"}, unix.DM_READONLY_FLAG))
}

func (s *cowSnapshot) close() (err error) {
	s.stopGrowing()
	s.growing.Wait()
	if s.device != nil {
		err = s.name.revoke()
		s.volume.step()
	}
	if s.counted && err == nil { // without its origin, a snapshot would follow the volume's writes without a sign
		err = s.volume.remap(s.origin, -1)
	}
	for _, file := range []*os.File{s.device, s.storeLoop, s.store, s.originDevice} {
		if file != nil {
			file.Close()
		}
	}
	return err
}
