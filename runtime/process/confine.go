package process

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// openFiles covers every client's connection, and one to a pod for each request.
	openFiles = 1 << 20
	// maxLogBytes bounds the one file that the process can write.
	maxLogBytes = 1 << 20
)

// Confine makes this process a user with no privileges, whose root is an empty directory.
func Confine(user int, emptyDir string) error {
	_ = syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}) // or else the hard limit stays
	err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: maxLogBytes, Max: maxLogBytes}),
		unix.Chroot(emptyDir),
		os.Chdir("/"),
		prctlAllThreads(unix.PR_SET_NO_NEW_PRIVS, 1),
		dropBoundingSet(),
		syscall.Setgroups(nil),
		syscall.Setgid(user),
		syscall.Setuid(user),
		clearCapabilities(),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	)
	if err != nil {
		return fmt.Errorf("giving up the privileges of root: %w", err)
	}
	return nil
}

func prctlAllThreads(option, value uintptr) error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, option, value, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func dropBoundingSet() error {
	for capability := uintptr(0); ; capability++ {
		err := prctlAllThreads(unix.PR_CAPBSET_DROP, capability)
		if errors.Is(err, unix.EINVAL) { // past the kernel's last
			return nil
		} else if err != nil {
			return err
		}
	}
}

// clearCapabilities covers the inheritable ones, and all the others under securebits that keep them through a change of user.
func clearCapabilities() error {
	header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
