package sealed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// leaf holds a group's own processes under cgroup v2, where a cgroup that hands controllers down may have none.
const leaf = "sealed.main"

// A group is one new cgroup in each hierarchy. It becomes the root of a cgroup namespace, so every
// cgroup that is made inside lies beneath it, whatever its name.
type group []member

type member struct{ mount, dir string }

// newGroup returns what it has made even when it fails, so that the caller can remove it.
func newGroup(name string) (group, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var g group
	for _, m := range mounts {
		if !strings.HasPrefix(m.Mountpoint, cgroupRoot) {
			continue
		}
		parent := filepath.Join(m.Mountpoint, ownV1Path(string(own), m))
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return g, err
		}
		g = append(g, member{m.Mountpoint, dir})
		if m.FSType == "cgroup2" {
			err = delegateControllers(parent)
		} else {
			err = errors.Join(inherit(dir, "cpuset.cpus"), inherit(dir, "cpuset.mems"))
		}
		if err != nil {
			return g, err
		}
	}
	return g, nil
}

// ownV1Path is this process's cgroup in a v1 hierarchy. A group beneath it stays within the caller's limits.
func ownV1Path(procCgroup string, m *mountinfo.Info) string {
	for line := range strings.Lines(procCgroup) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller, _, _ := strings.Cut(fields[1], ",")
		if m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), controller) {
			return strings.TrimPrefix(fields[2], m.Root)
		}
	}
	return ""
}

// inherit copies a setting from the parent, in the hierarchy that has it.
func inherit(dir, file string) error {
	value, err := os.ReadFile(filepath.Join(dir, "..", file))
	if err != nil {
		return unlessGone(err)
	}
	return os.WriteFile(filepath.Join(dir, file), value, 0)
}

// delegateControllers gives a v2 cgroup's children the controllers that limit containers.
func delegateControllers(dir string) error {
	controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for _, name := range strings.Fields(string(controllers)) {
		if !slices.Contains([]string{"cpu", "cpuset", "io", "memory", "pids", "hugetlb"}, name) {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+name), 0); err != nil {
			return fmt.Errorf("enabling the %s controller: %w", name, err)
		}
	}
	return nil
}

// variable is how a child learns of the group.
func (g group) variable() string {
	var lines []string
	for _, m := range g {
		lines = append(lines, m.mount+" "+m.dir)
	}
	return groupVariable + "=" + strings.Join(lines, "\n")
}

func inheritedGroup() (g group) {
	for line := range strings.SplitSeq(os.Getenv(groupVariable), "\n") {
		if mount, dir, ok := strings.Cut(line, " "); ok {
			g = append(g, member{mount, dir})
		}
	}
	return g
}

// becomeRoot moves this process into the group, and this thread into a cgroup namespace with the group as its root.
func (g group) becomeRoot() error {
	if err := g.join(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}
	for _, m := range g {
		if !exists(filepath.Join(m.dir, "cgroup.controllers")) {
			continue
		}
		dir := filepath.Join(m.dir, leaf)
		if err := errors.Join(os.Mkdir(dir, 0o755), moveInto(dir), delegateControllers(m.dir)); err != nil {
			return err
		}
	}
	return nil
}

func (g group) join() error {
	for _, m := range g {
		dir := m.dir
		if exists(filepath.Join(dir, leaf)) {
			dir = filepath.Join(dir, leaf)
		}
		if err := moveInto(dir); err != nil {
			return err
		}
	}
	return nil
}

func moveInto(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
}

// tree lists the member's cgroup and all beneath it, parents first.
func (m member) tree() (dirs []string) {
	_ = filepath.WalkDir(m.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() { // cgroups come and go during the walk
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// pids lists the live processes of the group and of every cgroup beneath it.
func (g group) pids() (pids []int) {
	for _, m := range g {
		for _, dir := range m.tree() {
			list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
			for _, field := range strings.Fields(string(list)) {
				if pid, _ := strconv.Atoi(field); pid > 0 {
					pids = append(pids, pid)
				}
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// remove kills what still runs in the group and deletes its cgroups.
func (g group) remove() error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		for _, pid := range g.pids() {
			_ = unix.Kill(pid, unix.SIGKILL) // it may just have ended
		}
		var failed error
		for _, m := range g {
			for _, dir := range slices.Backward(m.tree()) {
				// Under v1 a frozen process does not die until it is thawed.
				_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
				if err := unlessGone(os.Remove(dir)); err != nil && failed == nil {
					failed = err
				}
			}
		}
		if failed == nil || time.Now().After(deadline) {
			return failed
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
