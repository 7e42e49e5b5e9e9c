package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// AsOwner runs a function with this process's capabilities, and with the pod's root as the owner of the files that it makes.
// The kernel lets nobody else make one through MountMapped. Goroutines that the function starts are the host's root.
func (s Sandbox) AsOwner(run func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Gettid() == os.Getpid() { // a change of this thread's IDs would clear the signal that the parent's death sends
		done := make(chan error)
		go func() { done <- s.AsOwner(run) }()
		return <-done
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&header, &capabilities[0]); err != nil {
		return err
	}
	become := func(uid, gid int) error {
		// Changing the IDs drops some capabilities, and closes /proc/PID to the OCI runtime.
		return errors.Join(unix.Setfsgid(gid), unix.Setfsuid(uid), unix.Capset(&header, &capabilities[0]),
			unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	}
	defer func() {
		if err := become(os.Geteuid(), os.Getegid()); err != nil {
			// Going on would give the node's files to a pod.
			panic(fmt.Errorf("leaving a pod's IDs: %w", err))
		}
	}()
	if err := become(s.HostID, s.HostID); err != nil {
		return fmt.Errorf("taking the pod's IDs: %w", err)
	}
	return run()
}
