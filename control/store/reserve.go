package store

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

const (
	reserveBytes = 16 << 20
	// reserveStep is how much is given up at a time, since whatever has filled the disk may take it too.
	reserveStep = 256 << 10
)

// reserve is the path of a file that holds disk space back: even a start and a delete must write.
type reserve string

// fill takes the space if the disk has it.
func (r reserve) fill() {
	if file, err := os.OpenFile(string(r), os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_ = unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes)
		file.Close()
	}
}

// spend repeats a write that finds the disk full, with more room each time, until none is left to give.
func (r reserve) spend(write func() error) error {
	for {
		err := write()
		failed, ok := errors.AsType[*driver.Error](err)
		if !ok || !slices.Contains([]int{codes.SQLITE_FULL, codes.SQLITE_IOERR_SHMSIZE}, failed.Code()) {
			return err
		}
		if left, _ := os.Stat(string(r)); left == nil || left.Size() == 0 ||
			os.Truncate(string(r), max(0, left.Size()-reserveStep)) != nil {
			return err
		}
	}
}
