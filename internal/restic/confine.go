package restic

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
)

// DataPath is where restic sees a command's Data, and so where the files are in every snapshot.
const DataPath = "/data"

const confinedProgram, confinedTemp = "/restic", "/tmp"

// keptCapabilities let restic read and make files of any owner. It makes no device, since a whiteout needs no capability.
var keptCapabilities = []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP}

// confine gives this thread, and what it starts, a root in which only data and scratch can be written. A pod has made the files
// that restic reads, and a node the snapshots that it restores, so no link or name in either may lead to the machine's own.
func confine(program, data, scratch string, trustedAttributes bool) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	root, temp := filepath.Join(scratch, "root"), filepath.Join(scratch, "temp")
	if err := errors.Join(os.Mkdir(temp, 0o700), fsutil.MountMemory(root, "size=64k")); err != nil {
		return err
	}
	if err := fillRoot(root, program, data, temp); err != nil {
		return err
	}
	if err := unix.Chdir(root); err != nil {
		return err
	}
	// Dropping the old root also lets go of every other volume's mount.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return err
	}
	return dropCapabilities(trustedAttributes)
}

func fillRoot(root, program, data, temp string) error {
	for _, libraries := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64"} {
		if _, err := os.Stat(libraries); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := bind(libraries, root+libraries, unix.MOUNT_ATTR_RDONLY); err != nil {
			return err
		}
	}
	if err := os.WriteFile(root+confinedProgram, nil, 0o700); err != nil {
		return err
	}
	return errors.Join(bind(program, root+confinedProgram, unix.MOUNT_ATTR_RDONLY),
		bind(data, root+DataPath, unix.MOUNT_ATTR_NOEXEC), bind(temp, root+confinedTemp, unix.MOUNT_ATTR_NOEXEC))
}

// bind makes a directory at the target if there is nothing.
func bind(source, target string, attributes uint64) error {
	if _, err := os.Stat(target); err != nil {
		if err := os.MkdirAll(target, 0o700); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return &fs.PathError{Op: "mount", Path: source, Err: err}
	}
	attributes |= unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID
	return unix.MountSetattr(unix.AT_FDCWD, target, 0, &unix.MountAttr{Attr_set: attributes})
}

func dropCapabilities(trustedAttributes bool) error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(keptCapabilities, capability) || trustedAttributes && capability == unix.CAP_SYS_ADMIN {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) { // past the kernel's last
			break
		} else if err != nil {
			return err
		}
	}
	// A program that root starts also gets the inheritable ones.
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}
