package containers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
)

// serviceHierarchies are those in which systemd gives a service a cgroup.
func serviceHierarchies(name string) (dirs []string) {
	if UnifiedCgroups() {
		return []string{filepath.Join(cgroupMount, name)}
	}
	for _, hierarchy := range []string{"systemd", "unified", "pids", "memory", "cpu"} {
		if exists(filepath.Join(cgroupMount, hierarchy, "cgroup.procs")) {
			dirs = append(dirs, filepath.Join(cgroupMount, hierarchy, name))
		}
	}
	return dirs
}

// MoveToCgroup takes a process, and so all that it starts later, out of its service's cgroup.
func MoveToCgroup(name string, pid int) (err error) {
	for _, dir := range serviceHierarchies(name) {
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
	return err
}

// RemoveCgroup undoes MoveToCgroup, and kills whatever is left there.
func RemoveCgroup(ctx context.Context, name string) error { return findCgroups(name).remove(ctx, "") }
