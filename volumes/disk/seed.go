package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
)

// initialize gives a volume that no pod has had its owner and, if it is empty, its first files. No later pod changes either.
// Writing initializedMark commits the change: after a crash, a seed without the mark is made again, and one with it is moved into place.
func (v *volume) initialize(top string, request AttachRequest, report Progress) error {
	data, seed, mark := filepath.Join(top, dataDir), filepath.Join(top, seedDir), filepath.Join(top, initializedMark)
	_, err := os.Lstat(mark)
	if errors.Is(err, fs.ErrNotExist) {
		v.step()
		if err := v.stageSeed(data, seed, request, report); err != nil {
			return errors.Join(err, os.RemoveAll(seed))
		}
		v.step()
		err = os.WriteFile(mark, nil, 0o600)
		v.step()
	}
	if err != nil {
		return err
	}
	// The kernel renames over an empty directory only, so this never replaces data.
	if err := unix.Rename(seed, data); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("moving its first files into place: %w", err)
	}
	return nil
}

func (v *volume) stageSeed(data, seed string, request AttachRequest, report Progress) error {
	owner, err := request.Owner()
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(seed), fsutil.MakeDir(data, 0o755, owner)); err != nil {
		return err
	}
	imported, err := os.ReadDir(data)
	if err != nil || len(imported) > 0 || request.Seed == nil {
		return err
	}
	report("copying the image's files into it")
	if err := fsutil.MakeDir(seed, 0o755, owner); err != nil {
		return err
	}
	dir, err := os.Open(seed)
	if err != nil {
		return err
	}
	defer dir.Close()
	err = request.Seed(seed)
	if err == nil {
		v.step()
		err = unix.Syncfs(int(dir.Fd()))
	}
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("the image's files at its mount path do not fit in %d MiB: raise its size_mib", request.SizeMiB)
	} else if err != nil {
		return fmt.Errorf("copying the image's files into it: %w", err)
	}
	return nil
}
