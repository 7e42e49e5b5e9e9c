package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Content is one file of a set.
type Content struct {
	Data []byte
	Mode fs.FileMode
}

// current is the link through which every name of a set resolves.
const current = "..data"

// WriteSet makes a directory hold one version of a set of files, swapping them
// all at once: each top-level name is a link through ..data, and one rename
// turns ..data to the new version. It is safe to repeat.
func WriteSet(dir string, version int, set map[string]Content, owner Owner) error {
	if err := MakeDir(dir, 0o755, owner); err != nil {
		return err
	}
	versionDir := ".." + strconv.Itoa(version)
	keep := map[string]bool{current: true, versionDir: true}
	for name := range set {
		top, _, _ := strings.Cut(name, "/")
		keep[top] = true
		// A new name dangles until the swap, so it appears with the rest.
		if err := os.Symlink(filepath.Join(current, top), filepath.Join(dir, top)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if target, _ := os.Readlink(filepath.Join(dir, current)); target != versionDir {
		keep[target] = true // a reader may have followed ..data there a moment ago
		if err := swapIn(dir, versionDir, set, owner); err != nil {
			return err
		}
	}
	return RemoveEntries(dir, func(name string) bool { return keep[name] })
}

func swapIn(dir, versionDir string, set map[string]Content, owner Owner) error {
	root := filepath.Join(dir, versionDir)
	if err := errors.Join(Remove(root), MakeDir(root, 0o755, owner)); err != nil {
		return err
	}
	for name, content := range set {
		if !filepath.IsLocal(name) {
			return &fs.PathError{Op: "write", Path: name, Err: fs.ErrInvalid}
		}
		for i, char := range name {
			if char != '/' {
				continue
			}
			if err := MakeDir(filepath.Join(root, name[:i]), 0o755, owner); err != nil {
				return err
			}
		}
		if err := Create(filepath.Join(root, name), content.Data, content.Mode, owner); err != nil {
			return err
		}
	}
	return Link(filepath.Join(dir, current), versionDir)
}

// Link turns a symbolic link to a target, in one step.
func Link(path, target string) error {
	next := path + ".next"
	if err := errors.Join(Remove(next), os.Symlink(target, next)); err != nil {
		return err
	}
	return os.Rename(next, path)
}
