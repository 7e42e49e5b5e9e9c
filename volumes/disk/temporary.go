// Package disk gives directories a hard size limit on any host filesystem,
// with ext4 images on loop devices: temporary ones, and volumes that last.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
)

const blockSize, inodeSize = 4096, 256

// Temporaries keeps a node's temporary filesystems: writable layers and scratch. Each is known by its mount point, which
// must stay, mounted or not, for as long as the filesystem is used.
//
// Their images are sparse, so their sizes may add up to more than the host has. A filesystem whose image cannot be
// written is corrupt, so each is limited to a share of the host's free space: see shares.go.
type Temporaries struct {
	dir, mounts string
	blanks      blanks
	// flushes bounds the threads that wait in syncfs.
	flushes *semaphore.Weighted
	// added wakes Run when there is a new filesystem.
	added  chan struct{}
	writes writeEvents

	mu     sync.Mutex
	disks  map[string]*temporary // by mount point
	budget budget
}

// temporary is one filesystem. The fields that change are under the lock of Temporaries.
type temporary struct {
	// device is the loop device's name, and image the path of its file. An image of the first release has no name.
	device, image string
	// root keeps the filesystem within reach when only a container has it mounted.
	root *os.File
	// suspect wakes AwaitFailure.
	suspect chan struct{}
	failure atomic.Pointer[error]

	usage usage
	// changed is whether the last measurement differed from the one before, and complaints how many the kernel had logged.
	changed    bool
	complaints int64
	// writingUntil is when it stops counting as a writer.
	writingUntil time.Time
	// reserved is how many of its blocks are withheld from it, or 0 until that has been set.
	reserved int64
	// watched is whether its writes wake Run.
	watched  bool
	shareErr error
}

func newTemporary(device, image string, root *os.File) *temporary {
	return &temporary{device: device, image: image, root: root, suspect: make(chan struct{}, 1)}
}

// OpenTemporaries takes over the filesystems whose images are in dir, and removes the images that are not in use.
// Mount points lie under mounts. It formats with the mkfs.ext4 at this path.
func OpenTemporaries(dir, mounts, mkfs string) (*Temporaries, error) {
	t := &Temporaries{
		dir: dir, mounts: mounts, blanks: blanks{dir: dir, mkfs: mkfs, bySize: map[int][]extent{}},
		flushes: semaphore.NewWeighted(8), added: make(chan struct{}, 1), disks: map[string]*temporary{},
		writes: openWriteEvents(),
	}
	return t, t.adoptImages()
}

// Close leaves the filesystems to the next process, each with the share that it has now.
func (t *Temporaries) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range t.disks {
		d.root.Close()
	}
	clear(t.disks)
	t.budget.releaseBallast()
	t.writes.close()
}

// hostDir is a directory of the filesystem that holds the images. Their own is made with the first, so that a full disk
// keeps no agent from starting.
func (t *Temporaries) hostDir() string {
	if exists(t.dir) {
		return t.dir
	}
	return filepath.Dir(t.dir)
}

func (t *Temporaries) imagePath(target string) string {
	return filepath.Join(t.dir, url.PathEscape(strings.TrimPrefix(target, t.mounts+"/")))
}

// Mount mounts an empty filesystem of this size at a directory that it makes. After an error, Remove undoes whatever was done.
func (t *Temporaries) Mount(ctx context.Context, target string, sizeMiB int) error {
	if err := t.free(t.unlist(target)); err != nil { // of an attempt that failed
		return err
	}
	if err := os.MkdirAll(target, 0o711); err != nil {
		return err
	}
	d, err := t.create(ctx, target, sizeMiB)
	if err == nil {
		err = t.add(target, d)
	} else {
		err = errors.Join(err, fsutil.Remove(t.imagePath(target)))
	}
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("the node's disk is full (%w): free some space on the filesystem of %s", unix.ENOSPC, t.dir)
	} else if err != nil {
		return fmt.Errorf("making a disk of %d MiB: %w", sizeMiB, err)
	}
	return os.Remove(target + "/lost+found")
}

func (t *Temporaries) create(ctx context.Context, target string, sizeMiB int) (*temporary, error) {
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return nil, err
	}
	if err := fsutil.Remove(t.imagePath(target)); err != nil { // one that could not be adopted
		return nil, err
	}
	image, err := os.OpenFile(t.imagePath(target), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	disableCopyOnWrite(image)
	if err := t.blanks.writeTo(ctx, image, sizeMiB); err != nil {
		return nil, err
	}
	device, err := attachLoop(image, discardingLoop)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	// Nothing on it outlives a reboot, so barriers would protect nothing. Discard gives deleted files' space back.
	const options = "noinit_itable,nobarrier,discard,errors=remount-ro"
	if err := unix.Mount(device.Name(), target, "ext4", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return nil, fmt.Errorf("mounting %s at %s: %w", device.Name(), target, err)
	}
	root, err := os.Open(target)
	if err != nil {
		return nil, err
	}
	return newTemporary(filepath.Base(device.Name()), image.Name(), root), nil
}

// add gives a new filesystem its share. It counts as a writer, since programs often write most as they start.
func (t *Temporaries) add(target string, d *temporary) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	d.writingUntil = time.Now().Add(writerTimeout)
	t.disks[target] = d
	loop.Wake(t.added)
	if err := t.rebalance(0); err != nil {
		return err
	}
	if t.budget.room < minRoomToMount {
		return unix.ENOSPC
	}
	return d.shareErr
}

// Remove unmounts a filesystem, removes its mount point and frees its image. One that is gone is no error.
func (t *Temporaries) Remove(target string) error {
	if err := fsutil.Remove(target); err != nil {
		return err
	}
	return t.free(t.unlist(target))
}

func (t *Temporaries) unlist(target string) *temporary {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.disks[target]
	delete(t.disks, target)
	return d
}

// free lets go of a filesystem that is no longer listed. Unmounting writes its dirty pages, so their room stays taken until then.
func (t *Temporaries) free(d *temporary) error {
	if d == nil {
		return nil
	}
	unwritten := d.usage.unwritten()
	t.budget.unmounting.Add(unwritten)
	defer t.budget.unmounting.Add(-unwritten)
	d.root.Close()
	if d.image == "" {
		return nil
	}
	return fsutil.Remove(d.image)
}

// Sweep frees the filesystems whose mount points are gone.
func (t *Temporaries) Sweep() (err error) {
	var stale []*temporary
	t.mu.Lock()
	for target, d := range t.disks {
		if _, err := os.Lstat(target); errors.Is(err, fs.ErrNotExist) {
			stale = append(stale, d)
			delete(t.disks, target)
		}
	}
	t.mu.Unlock()
	for _, d := range stale {
		err = errors.Join(err, t.free(d))
	}
	return err
}

func (t *Temporaries) find(target string) *temporary {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.disks[target]
}
