package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/internal/fsutil"
)

const (
	// lockName also marks a folder as one that a run has made.
	lockName = "local.lock"
	// maxSocketPath is the kernel's limit.
	maxSocketPath = 107
)

// Socket is where the run in a folder takes Allocate and Drain.
func Socket(folder string) string { return filepath.Join(folder, "local.sock") }

// lockFolder makes a folder that only this user can enter, or takes over an empty one or a killed run's.
func lockFolder(path string) (folder dir.Dir, release func(), err error) {
	path, err = filepath.Abs(path)
	if err != nil {
		return "", nil, err
	}
	folder = dir.Dir(path)
	if len(folder.Socket()) > maxSocketPath {
		return "", nil, fmt.Errorf("the path %s is longer than a socket's may be; set ZAROZ_DIR to a shorter one", folder.Socket())
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", nil, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", nil, err
	}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == lockName }) {
		return "", nil, fmt.Errorf("the folder %s holds other files; set ZAROZ_DIR to a new or empty one", path)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil || int(stat.Uid) != os.Geteuid() {
		return "", nil, fmt.Errorf("the folder %s is another user's; set ZAROZ_DIR to one of your own", path)
	}
	lock, err := fsutil.Lock(filepath.Join(path, lockName))
	if errors.Is(err, fsutil.ErrLocked) {
		err = fmt.Errorf("another program is running in %s; end it, or set ZAROZ_DIR to another folder", path)
	}
	if err != nil {
		return "", nil, err
	}
	release = func() {
		defer lock.Close()
		_ = empty(folder)
		os.Remove(lock.Name())
		os.Remove(path) // it fails, as it should, if someone has put more there
	}
	if err := errors.Join(empty(folder), os.Chmod(path, 0o700), os.Mkdir(folder.Signals(), 0o700)); err != nil {
		release()
		return "", nil, err
	}
	return folder, release, nil
}

// empty removes what a run makes, and nothing else.
func empty(folder dir.Dir) error {
	return errors.Join(os.RemoveAll(folder.Signals()), os.RemoveAll(folder.Socket()), os.RemoveAll(Socket(string(folder))),
		folder.RemoveFiles())
}
