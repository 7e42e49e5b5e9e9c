package disk

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// usage is what a temporary filesystem holds at one moment, in bytes.
type usage struct {
	// used counts its files and their inodes, written or not, and free what is left of its size.
	used, free int64
	// stored is what its image takes of the host's disk.
	stored int64
	// modified is when the image was last written to.
	modified unix.Timespec
}

// unwritten is what the filesystem has accepted and the host has yet to find room for: dirty pages, and preallocated files.
func (u usage) unwritten() int64 { return max(0, u.used-u.stored) }

func (d *temporary) measure() (usage, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(d.root.Fd()), &stat); err != nil {
		return usage{}, fmt.Errorf("measuring %s: %w", d.device, err)
	}
	now := usage{
		used: int64(stat.Blocks-stat.Bfree)*blockSize + int64(stat.Files-stat.Ffree)*inodeSize,
		free: int64(stat.Bfree) * blockSize,
	}
	var image unix.Stat_t
	switch {
	case d.image != "" && unix.Stat(d.image, &image) == nil:
		now.stored, now.modified = image.Blocks*512, image.Mtim
	case now.used == d.usage.used && d.usage.unwritten() == 0:
		now.stored = now.used
	default: // an image with no name cannot be measured, so only dirty pages count
		now.stored = now.used - d.counter("delayed_allocation_blocks")*blockSize
	}
	return now, nil
}

// counter reads one of ext4's numbers about the filesystem.
func (d *temporary) counter(name string) int64 {
	number, _ := readNumber(ext4Setting(d.device, name)) // it exists while root is open
	return number
}

func ext4Setting(device, name string) string { return filepath.Join("/sys/fs/ext4", device, name) }

func readNumber(path string) (int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

func writeNumber(path string, number int64) error {
	return os.WriteFile(path, strconv.AppendInt(nil, number, 10), 0)
}

// hostSpace gives the free and the total bytes of a directory's filesystem.
func hostSpace(dir string) (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize, nil
}

// dirtiedBytes is how much the whole machine has written to its page cache since it booted.
func dirtiedBytes() int64 {
	text, _ := os.ReadFile("/proc/vmstat") // without it, writers are noticed by the host's free space alone
	_, rest, _ := bytes.Cut(text, []byte("\nnr_dirtied "))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	pages, _ := strconv.ParseInt(string(digits), 10, 64)
	return pages * int64(os.Getpagesize())
}
