package fsutil

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

const spareSuffix = ".spare"

// KeepSpare gives a file a second, hidden name, and reports whether it could.
// Once the file has been replaced, putting the spare back costs far less than writing it again.
func KeepSpare(path string) bool { return unix.Link(path, beside(path, spareSuffix)) == nil }

// PutSpareBack replaces a file with its spare, in one step. Its time is the present, as if it were new.
func PutSpareBack(path string) error {
	spare := beside(path, spareSuffix)
	if err := unix.UtimesNanoAt(unix.AT_FDCWD, spare, nil, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "touch", Path: spare, Err: err}
	}
	return rename(spare, path)
}

// DropSpare removes a file's spare, if it has one. One that stays is never put back, since KeepSpare then fails.
func DropSpare(path string) { _ = unix.Unlink(beside(path, spareSuffix)) }
