package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// WritePrivate replaces a file at once and durably, readable by its owner alone.
func WritePrivate(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// readKey reads a key's file. It makes a missing one only for a new cluster: another key would silently orphan what the lost one protected.
func readKey(path string, create bool, generate func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(path)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return data, err
	case !create:
		return nil, fmt.Errorf("%s is missing, and the store beside it depends on that key; restore the file from a backup", path)
	}
	if data, err = generate(); err != nil {
		return nil, err
	}
	return data, WritePrivate(path, data)
}
