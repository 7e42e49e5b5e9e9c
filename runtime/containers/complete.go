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

	"github.com/zero/zero/internal/fsutil"
)

// completeRoot adds to the writable layer what images expect of a runtime: the working directory and VOLUME paths, a name
// for the user, and /etc/mtab. A container can run without them, and the OCI runtime reports a bad working directory.
func (s *Spec) completeRoot() {
	root := fsutil.Owner{UID: s.Sandbox.HostID, GID: s.Sandbox.HostID}
	user := fsutil.Owner{UID: root.UID + int(s.User.UID), GID: root.GID + int(s.User.GID)}
	// Sorted, so that one which holds another is not made as a mere parent.
	for _, dir := range slices.Sorted(slices.Values(append([]string{s.Dir}, s.VolumeDirs...))) {
		if target, ok := s.inRoot(dir); ok {
			_ = makeMissingDir(target, user, root)
		}
	}
	for name, lines := range s.Accounts {
		if target, ok := s.inRoot(name); ok {
			_ = appendToPlainFile(target, lines)
		}
	}
	if mtab, ok := s.inRoot("/etc/mtab"); ok && mtab == s.onDisk("root/etc/mtab") {
		_ = makeLink(mtab, "/proc/mounts", root)
	}
}

// inRoot gives the host's path for one of the container's, unless a mount will cover it. The image's links cannot lead out of the root.
func (s *Spec) inRoot(name string) (string, bool) {
	name = filepath.Join("/", name)
	if slices.ContainsFunc(s.allBinds(), func(b Bind) bool { return strings.HasPrefix(name+"/", b.Target+"/") }) {
		return "", false
	}
	resolved, err := continuity.RootPath(s.onDisk("root"), name)
	return resolved, err == nil
}

func makeMissingDir(dir string, owner, parentsOwner fsutil.Owner) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeMissingDir(filepath.Dir(dir), parentsOwner, parentsOwner); err != nil {
		return err
	}
	return fsutil.MakeDir(dir, 0o755, owner)
}

func makeLink(name, target string, owner fsutil.Owner) error {
	if err := makeMissingDir(filepath.Dir(name), owner, owner); err != nil {
		return err
	}
	if err := os.Symlink(target, name); err != nil {
		return err
	}
	return os.Lchown(name, owner.UID, owner.GID)
}

// maxAccountsBytes bounds the files to which an account is added.
const maxAccountsBytes = 16 << 20

// appendToPlainFile leaves anything else alone, as an image may have a device or a FIFO there.
// A kept root has the text already, from an earlier start.
func appendToPlainFile(name, text string) error {
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.OpenFile(name, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	present, err := io.ReadAll(io.LimitReader(file, maxAccountsBytes))
	if err == nil && len(present) < maxAccountsBytes && !strings.Contains("\n"+string(present), "\n"+strings.TrimPrefix(text, "\n")) {
		_, err = file.WriteString(text)
	}
	return errors.Join(err, file.Close())
}
