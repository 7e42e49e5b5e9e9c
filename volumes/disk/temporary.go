// Package disk gives directories a hard size limit on any host filesystem,
// with ext4 images on loop devices: temporary ones, and volumes that last.
package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"

	"golang.org/x/sys/unix"
)

const blockSize = 4096

// Temporaries makes filesystems that last as long as they are mounted.
//
// Each is a sparse file with no name behind a loop device that clears itself,
// so the kernel frees it with its last user and no crash can leak one.
type Temporaries struct {
	dir, mkfs string

	mu     sync.Mutex
	blanks map[int][]extent // by size in MiB
}

// extent is a run of an empty filesystem's bytes that are not all zero.
type extent struct {
	offset int64
	data   []byte
}

// NewTemporaries takes its space from the filesystem of dir, and formats with the mkfs.ext4 at this path.
func NewTemporaries(dir, mkfs string) *Temporaries {
	return &Temporaries{dir: dir, mkfs: mkfs, blanks: map[int][]extent{}}
}

// Mount mounts an empty filesystem of this size at a directory that it makes.
func (t *Temporaries) Mount(ctx context.Context, target string, sizeMiB int) error {
	blank, err := t.blank(ctx, sizeMiB)
	if err != nil {
		return err
	}
	image, err := t.sparseFile(sizeMiB)
	if err != nil {
		return err
	}
	defer image.Close()
	for _, run := range blank {
		if _, err := image.WriteAt(run.data, run.offset); err != nil {
			return err
		}
	}
	device, err := attachLoop(image)
	if err != nil {
		return err
	}
	defer device.Close()
	_ = setDiscard(device, true) // a volume may have had the device; without discard, space only comes back later
	if err := os.MkdirAll(target, 0o711); err != nil {
		return err
	}
	// Nothing on it outlives a reboot, so barriers would protect nothing. Discard gives deleted files' space back.
	if err := unix.Mount(device.Name(), target, "ext4", unix.MS_NOSUID|unix.MS_NODEV, "noinit_itable,nobarrier,discard"); err != nil {
		return fmt.Errorf("mounting %s at %s: %w", device.Name(), target, err)
	}
	return os.Remove(target + "/lost+found")
}

func (t *Temporaries) sparseFile(sizeMiB int) (*os.File, error) {
	file, err := os.OpenFile(t.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(int64(sizeMiB) << 20); err != nil {
		file.Close()
		return nil, fmt.Errorf("making a disk of %d MiB: %w", sizeMiB, err)
	}
	return file, nil
}

// blank formats a size once. Copying the result is ten times quicker than formatting again.
func (t *Temporaries) blank(ctx context.Context, sizeMiB int) ([]extent, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if blank, ok := t.blanks[sizeMiB]; ok {
		return blank, nil
	}
	image, err := t.sparseFile(sizeMiB)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	format := exec.CommandContext(ctx, t.mkfs, "-q", "-F", "-b", "4096", "-i", "8192", "-I", "256", "-m", "0",
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", "/proc/self/fd/3")
	format.ExtraFiles = []*os.File{image}
	if output, err := format.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("formatting a disk of %d MiB: %w: %s", sizeMiB, err, bytes.TrimSpace(output))
	}
	blank, err := readExtents(image)
	if err == nil {
		t.blanks[sizeMiB] = blank
	}
	return blank, err
}

func readExtents(file *os.File) ([]extent, error) {
	var extents []extent
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	for offset := int64(0); ; offset += blockSize {
		var err error
		offset, err = file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return extents, nil
		} else if err != nil {
			return nil, err
		}
		if _, err := file.ReadAt(block, offset); err != nil {
			return nil, err
		}
		switch last := len(extents) - 1; {
		case bytes.Equal(block, zeros):
		case last >= 0 && extents[last].offset+int64(len(extents[last].data)) == offset:
			extents[last].data = append(extents[last].data, block...)
		default:
			extents = append(extents, extent{offset, bytes.Clone(block)})
		}
	}
}
