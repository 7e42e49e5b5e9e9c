package sealed

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// setUpNamespaces makes this thread's new namespaces look like a machine that has just booted.
func setUpNamespaces() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	group := inheritedGroup()
	if err := group.becomeRoot(); err != nil {
		return err
	}
	if err := replaceSys(group); err != nil {
		return err
	}
	if err := mount("tmpfs", "/run", "mode=755"); err != nil {
		return err
	}
	// Shared as under systemd, but with no peer outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("making mounts shared: %w", err)
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(loopback)
}

// replaceSys mounts a sysfs that shows this network namespace, with the group as the root of each cgroup hierarchy.
func replaceSys(g group) error {
	type tree struct {
		from, to string
		fd       int
	}
	var trees []tree
	// Under cgroup v1 a tmpfs holds the hierarchies, and links to some.
	// It is made anew, so that nothing written there reaches the machine's.
	isV1, links := len(g) != 1 || g[0].mount != cgroupRoot, map[string]string{}
	entries, _ := filepath.Glob(cgroupRoot + "/*")
	for _, path := range entries {
		if target, err := os.Readlink(path); err == nil {
			links[path] = target
		}
	}
	for _, member := range g {
		trees = append(trees, tree{from: member.dir, to: member.mount})
	}
	for i := range trees {
		fd, err := unix.OpenTree(unix.AT_FDCWD, trees[i].from, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return fmt.Errorf("cloning %s: %w", trees[i].from, err)
		}
		defer unix.Close(fd)
		trees[i].fd = fd
	}
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting /sys: %w", err)
	}
	if err := mount("sysfs", "/sys", ""); err != nil {
		return err
	}
	if isV1 {
		if err := mount("tmpfs", cgroupRoot, "mode=755"); err != nil {
			return err
		}
	}
	for path, target := range links {
		if err := os.Symlink(target, path); err != nil {
			return err
		}
	}
	for _, t := range trees {
		if err := os.MkdirAll(t.to, 0o755); err != nil {
			return err
		}
		if err := unix.MoveMount(t.fd, "", unix.AT_FDCWD, t.to, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return fmt.Errorf("mounting %s: %w", t.to, err)
		}
	}
	return nil
}

func mount(filesystem, target, options string) error {
	if err := unix.Mount(filesystem, target, filesystem, unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", filesystem, target, err)
	}
	return nil
}
