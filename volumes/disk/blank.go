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

// extent is a run of an empty filesystem's bytes that are not all zero.
type extent struct {
	offset int64
	data   []byte
}

// blanks caches an empty filesystem of each size. Copying one is ten times quicker than formatting again.
type blanks struct {
	dir, mkfs string

	mu     sync.Mutex
	bySize map[int][]extent // in MiB
}

// writeTo turns an empty file into a sparse image of an empty filesystem.
func (b *blanks) writeTo(ctx context.Context, image *os.File, sizeMiB int) error {
	blank, err := b.get(ctx, sizeMiB)
	if err != nil {
		return err
	}
	if err := image.Truncate(int64(sizeMiB) << 20); err != nil {
		return err
	}
	for _, run := range blank {
		if _, err := image.WriteAt(run.data, run.offset); err != nil {
			return err
		}
	}
	return nil
}

func (b *blanks) get(ctx context.Context, sizeMiB int) ([]extent, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if blank, ok := b.bySize[sizeMiB]; ok {
		return blank, nil
	}
	image, err := unnamedFile(b.dir)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	if err := image.Truncate(int64(sizeMiB) << 20); err != nil {
		return nil, err
	}
	format := exec.CommandContext(ctx, b.mkfs, "-q", "-F", "-b", "4096", "-i", "8192", "-I", "256", "-m", "0",
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", "/proc/self/fd/3")
	format.ExtraFiles = []*os.File{image}
	if output, err := format.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("formatting: %w: %s", err, bytes.TrimSpace(output))
	}
	blank, err := readExtents(image)
	if err == nil {
		b.bySize[sizeMiB] = blank
	}
	return blank, err
}

// unnamedFile makes a file that the kernel frees when it is closed.
func unnamedFile(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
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
