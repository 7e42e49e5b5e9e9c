package host

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/volumes/files"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	// hybridMount is the v2 hierarchy of a host whose controllers are in v1. Limits make no use of it, and crun refuses to run beside it.
	hybridMount = cgroupMount + "/unified"
)

// withOwnMounts gives the processes that a function starts a new mount namespace, fit for an OCI runtime.
func withOwnMounts(start func() error) error {
	return files.OnSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("making a mount namespace: %w", err)
		}
		if hybrid, _ := files.IsMount(hybridMount); hybrid {
			// While the parent is shared, the host would lose the mount too.
			err := unix.Mount("", cgroupMount, "", unix.MS_SLAVE|unix.MS_REC, "")
			if err == nil {
				err = unix.Unmount(hybridMount, unix.MNT_DETACH)
			}
			if err != nil {
				return fmt.Errorf("hiding %s: %w", hybridMount, err)
			}
		}
		return start()
	})
}
