// Package files writes, mounts and removes what pods see of the node's files.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// replace uses one temporary name a file, so a crash leaves nothing that the next write does not reuse.
func replace(path string, data []byte, mode fs.FileMode, sync bool) error {
	temporary := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Chmod(mode))
	if err == nil && sync {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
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
