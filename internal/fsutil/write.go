// Package fsutil writes, locks, mounts and removes files, so that neither a reader nor a crash finds one half done.
package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Owner is a user and group, as the host numbers them.
type Owner struct{ UID, GID int }

// Write replaces a file in one step: a reader sees the old content or the new.
func Write(path string, data []byte, mode fs.FileMode) error {
	return replace(path, data, mode, false)
}

// WriteDurably is Write that also survives a power cut.
func WriteDurably(path string, data []byte, mode fs.FileMode) error {
	if err := replace(path, data, mode, true); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a directory survive a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// replace uses one temporary name a file, so a crash leaves nothing that the next write does not remove.
func replace(path string, data []byte, mode fs.FileMode, sync bool) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	dir, name := filepath.Split(path)
	temporary := dir + "." + name + ".new"
	file, err := os.OpenFile(temporary, flags, 0o600)
	if errors.Is(err, fs.ErrExist) { // never written through: it may be a link, or another user's
		_ = unix.Unlink(temporary)
		file, err = os.OpenFile(temporary, flags, 0o600)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Chmod(mode))
	if err == nil && sync {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err != nil {
		_ = os.Remove(temporary)
		return err
	}
	return os.Rename(temporary, path)
}

// Create writes a file that nobody reads yet, with exactly this mode and owner.
func Create(path string, data []byte, mode fs.FileMode, owner Owner) error {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return Own(path, mode, owner)
}

// MakeDir makes a directory, if it is missing, and gives it exactly this mode and owner.
func MakeDir(path string, mode fs.FileMode, owner Owner) error {
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return Own(path, mode, owner)
}

// Own sets a path's mode and owner, whatever the umask.
func Own(path string, mode fs.FileMode, owner Owner) error {
	if err := os.Chown(path, owner.UID, owner.GID); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// Lock takes a lock on a file that it makes, or fails at once. Closing the file, or the end of the process, frees it.
func Lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

// ErrLocked means that another process holds a lock.
var ErrLocked = errors.New("it is locked")
