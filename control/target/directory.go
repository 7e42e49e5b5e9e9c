package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/zero/zero/internal/fsutil"
)

// partialFolder holds a directory's files until they are whole.
const partialFolder = "partial/"

// directory is storage in one that exists. It never makes that one, so that a disk which is not mounted takes no backups.
type directory string

func (d directory) path(name string) string { return filepath.Join(string(d), name) }

func (d directory) put(_ context.Context, object Object, _ string, content io.Reader) error {
	if err := d.makeFolder(path.Clean(partialFolder)); err != nil {
		return d.advise(err)
	}
	file, err := os.CreateTemp(d.path(partialFolder), "")
	if err != nil {
		return d.advise(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := io.CopyBuffer(struct{ io.Writer }{file}, content, make([]byte, 256<<10)); err != nil {
		return d.advise(err)
	}
	if err := errors.Join(file.Sync(), d.makeFolder(path.Dir(object.Name))); err != nil {
		return d.advise(err)
	}
	if err := os.Rename(file.Name(), d.path(object.Name)); err != nil {
		return d.advise(err)
	}
	return fsutil.SyncDir(d.path(path.Dir(object.Name)))
}

// makeFolder makes one durably, with its parents.
func (d directory) makeFolder(name string) error {
	if _, err := os.Stat(d.path(name)); !errors.Is(err, fs.ErrNotExist) || name == "." {
		return err
	}
	if err := d.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(d.path(name), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsutil.SyncDir(d.path(path.Dir(name)))
}

func (d directory) advise(err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%s is full; make room, or keep fewer backups with `zero backup schedule` and run `zero backup prune`", d)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%s is read-only for control; its service writes only under /mnt, /srv and /var/backups, "+
			"unless `systemctl edit zero-control` adds a ReadWritePaths=", d)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("control may not use %s; give it to control's user, as with `chown -R zero-control: %[1]s`, "+
			"and keep it out of home directories", d)
	}
	return err
}

func (d directory) get(_ context.Context, name string, offset, length int64) (io.ReadCloser, int64, error) {
	file, err := os.Open(d.path(name))
	if err != nil {
		return nil, 0, d.advise(err)
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	size := max(0, info.Size()-offset)
	if length > 0 {
		size = min(size, length)
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, size), file}, size, nil
}

func (d directory) size(_ context.Context, name string) (int64, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return 0, d.advise(err)
	}
	return info.Size(), nil
}

func (d directory) list(_ context.Context, folder string, visit func(Object) bool) error {
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("control sees no directory %s; mount it, or make it as with `install -d -m 700 -o zero-control %[1]s`", d)
	}
	top := d.path(folder) + "/" // the slash follows a link
	return d.advise(filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == "lost+found":
			return fs.SkipDir
		case entry.IsDir():
			return nil
		}
		info, err := entry.Info()
		if err == nil && !visit(Object{folder + strings.TrimPrefix(file, top), info.Size()}) {
			return fs.SkipAll
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
}

func (d directory) remove(_ context.Context, name string) error {
	if err := os.Remove(d.path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return d.advise(err)
	}
	// A record must be gone for good before the data that it names.
	if err := fsutil.SyncDir(d.path(path.Dir(name))); err != nil {
		return err
	}
	if strings.HasPrefix(name, VolumesFolder) && path.Base(name) == configFile {
		d.removeEmpty(path.Dir(name))
	}
	return nil
}

// removeEmpty removes the folders of a repository that has gone.
func (d directory) removeEmpty(folder string) {
	entries, _ := os.ReadDir(d.path(folder))
	for _, entry := range entries {
		if entry.IsDir() {
			d.removeEmpty(path.Join(folder, entry.Name()))
		}
	}
	_ = os.Remove(d.path(folder)) // only if it is empty
}
