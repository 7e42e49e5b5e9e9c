package containers

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	continuity "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
)

// completeRoot adds to the writable layer what images expect of a runtime: the working directory and VOLUME paths, a name
// for the user, and /etc/mtab. A container can run without them, and the OCI runtime reports a bad working directory.
//
// A running container may change a kept root's volume meanwhile, so every write goes through an os.Root.
func (s *Spec) completeRoot() error {
	files, err := os.OpenRoot(s.onDisk("root"))
	if err != nil {
		return err
	}
	defer files.Close()
	root := fsutil.Owner{UID: s.Sandbox.HostID, GID: s.Sandbox.HostID}
	user := fsutil.Owner{UID: root.UID + int(s.User.UID), GID: root.GID + int(s.User.GID)}
	// Sorted, so that one which holds another is not made as a mere parent.
	for _, dir := range slices.Sorted(slices.Values(append([]string{s.Dir}, s.VolumeDirs...))) {
		if target, ok := s.inRoot(dir); ok {
			_ = makeMissingDir(files, target, user, root)
		}
	}
	for name, lines := range s.Accounts {
		if target, ok := s.inRoot(name); ok {
			_ = appendToPlainFile(files, target, lines)
		}
	}
	if mtab, ok := s.inRoot("/etc/mtab"); ok && mtab == "etc/mtab" {
		_ = makeLink(files, mtab, "/proc/mounts", root)
	}
	return nil
}

// inRoot follows a path's links as the container would, which os.Root does not do for absolute ones.
// It gives the result relative to the root, unless a mount will cover it.
func (s *Spec) inRoot(name string) (string, bool) {
	name = filepath.Join("/", name)
	if slices.ContainsFunc(s.allBinds(), func(b Bind) bool { return strings.HasPrefix(name+"/", b.Target+"/") }) {
		return "", false
	}
	resolved, err := continuity.RootPath(s.onDisk("root"), name)
	if err != nil {
		return "", false
	}
	relative, err := filepath.Rel(s.onDisk("root"), resolved)
	return relative, err == nil
}

func openDir(files *os.Root, dir string) (*os.File, error) {
	return files.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
}

func makeMissingDir(files *os.Root, dir string, owner, parentsOwner fsutil.Owner) error {
	if _, err := files.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
		return err
	}
	if err := makeMissingDir(files, filepath.Dir(dir), parentsOwner, parentsOwner); err != nil {
		return err
	}
	if err := files.Mkdir(dir, 0o700); err != nil {
		return err
	}
	made, err := openDir(files, dir)
	if err != nil {
		return err
	}
	defer made.Close()
	if err := made.Chown(owner.UID, owner.GID); err != nil {
		return err
	}
	return made.Chmod(0o755)
}

func makeLink(files *os.Root, name, target string, owner fsutil.Owner) error {
	if err := makeMissingDir(files, filepath.Dir(name), owner, owner); err != nil {
		return err
	}
	if err := files.Symlink(target, name); err != nil {
		return err
	}
	return files.Lchown(name, owner.UID, owner.GID)
}

// maxAccountsBytes bounds the files to which an account is added.
const maxAccountsBytes = 16 << 20

// appendToPlainFile leaves anything else alone, as an image may have a device or a FIFO there.
// A kept root has the text already, from an earlier start.
func appendToPlainFile(files *os.Root, name, text string) error {
	if info, err := files.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := files.OpenFile(name, os.O_RDWR|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() { // it has been replaced
		return errors.Join(err, file.Close())
	}
	present, err := io.ReadAll(io.LimitReader(file, maxAccountsBytes))
	if err == nil && len(present) < maxAccountsBytes && !strings.Contains("\n"+string(present), "\n"+strings.TrimPrefix(text, "\n")) {
		_, err = file.WriteString(text)
	}
	return errors.Join(err, file.Close())
}
