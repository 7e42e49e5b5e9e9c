package containers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupMount = "/sys/fs/cgroup"

// cgroups reads and removes what the OCI runtime makes under one parent. That lies at the root, outside systemd's units.
// Under cgroup v2 systemd cannot take a controller from it: the kernel refuses to disable one that a child has enabled.
type cgroups struct {
	parent      string
	unified     bool
	countsSwap  bool
	hierarchies []string
}

// UnifiedCgroups reports whether the host has cgroup v2 alone.
func UnifiedCgroups() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupMount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// MissingControllers lists the controllers that limits need and the host lacks.
func MissingControllers() []string {
	available, _ := os.ReadFile(cgroupMount + "/cgroup.controllers")
	var missing []string
	for _, name := range []string{"cpu", "memory", "pids"} {
		if !exists(cgroupMount+"/"+name+"/cgroup.procs") && !slices.Contains(strings.Fields(string(available)), name) {
			missing = append(missing, name)
		}
	}
	return missing
}

func findCgroups(parent string) cgroups {
	if UnifiedCgroups() {
		return cgroups{parent: parent, unified: true, countsSwap: unifiedCountsSwap(cgroupMount), hierarchies: []string{cgroupMount}}
	}
	hierarchies, _ := filepath.Glob(cgroupMount + "/*")
	return cgroups{parent: parent, countsSwap: exists(cgroupMount + "/memory/memory.memsw.limit_in_bytes"), hierarchies: hierarchies}
}

// unifiedCountsSwap reports whether cgroup v2 has memory.swap.max, without which runc 1.1 fails on a limit of swap.
// The root has no such file on any kernel, so it looks at a cgroup that has a memory limit. With none, it assumes the usual.
func unifiedCountsSwap(root string) bool {
	limited, _ := filepath.Glob(root + "/*/memory.max")
	for _, file := range append(limited, root+"/memory.max") {
		if exists(filepath.Join(filepath.Dir(file), "memory.swap.max")) {
			return true
		}
		if exists(file) { // else the cgroup has just been removed
			return false
		}
	}
	return true
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (c cgroups) path(id string) string { return path.Join("/", c.parent, id) }

// pidsHierarchy names the hierarchy that counts processes. The unified one has no name.
func (c cgroups) pidsHierarchy() string {
	if c.unified {
		return ""
	}
	return "pids"
}

func (c cgroups) contains(id string, pid int) bool {
	memberships, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return strings.Contains(string(memberships), c.path(id)+"\n")
}

// members lists the ids of a container's processes.
func (c cgroups) members(id string) []string {
	list, _ := os.ReadFile(filepath.Join(cgroupMount, c.pidsHierarchy(), c.path(id), "cgroup.procs"))
	return strings.Fields(string(list))
}

// runsProgram reports whether a container's first process has become its program. Until then it is a fork of the OCI runtime.
func (c cgroups) runsProgram(id string) bool {
	return slices.ContainsFunc(c.members(id), func(pid string) bool {
		const flagsField, forkedWithoutExec = 6, 0x40 // after the name; PF_FORKNOEXEC
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) <= flagsField {
			return false
		}
		flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
		if flags&forkedWithoutExec != 0 {
			return false
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		return isNamespacePID1.Match(status)
	})
}

var isNamespacePID1 = regexp.MustCompile(`\nNSpid:.*\t1\n`)

func (c cgroups) list() []string {
	var ids []string
	for _, hierarchy := range c.hierarchies {
		entries, _ := os.ReadDir(filepath.Join(hierarchy, c.parent))
		for _, entry := range entries {
			if entry.IsDir() {
				ids = append(ids, entry.Name())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// remove kills what is in a cgroup and removes it from every hierarchy.
func (c cgroups) remove(ctx context.Context, id string) error {
	for _, hierarchy := range c.hierarchies {
		dir := filepath.Join(hierarchy, c.path(id))
		for {
			err := unix.Rmdir(dir)
			if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
				break
			}
			if !errors.Is(err, unix.EBUSY) || ctx.Err() != nil {
				return fmt.Errorf("removing the cgroup %s: %w", dir, err)
			}
			members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
			for _, member := range strings.Fields(string(members)) {
				if pid, _ := strconv.Atoi(member); pid > 0 {
					_ = unix.Kill(pid, unix.SIGKILL)
				}
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	return nil
}
