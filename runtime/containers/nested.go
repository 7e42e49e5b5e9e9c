package containers

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// nestingCalls make and enter namespaces, and build a root in them. The container gains no capability,
// so the kernel refuses each of them outside a user namespace that the caller has made.
var nestingCalls = []string{
	"clone", "unshare", "setns", "sethostname", "setdomainname", "mount", "umount", "umount2", "pivot_root",
	"fsopen", "fsconfig", "fsmount", "fspick", "open_tree", "move_mount", "mount_setattr",
}

// allowNesting lets a container's processes make user namespaces, and use them.
func allowNesting(linux *specs.Linux, unifiedCgroups bool) {
	nests := func(name string) bool { return slices.Contains(nestingCalls, name) }
	for i, rule := range linux.Seccomp.Syscalls {
		linux.Seccomp.Syscalls[i].Names = slices.DeleteFunc(rule.Names, nests)
	}
	linux.Seccomp.Syscalls = slices.DeleteFunc(linux.Seccomp.Syscalls, func(rule specs.LinuxSyscall) bool { return len(rule.Names) == 0 })
	linux.Seccomp.Syscalls = append(linux.Seccomp.Syscalls, specs.LinuxSyscall{Names: slices.Clone(nestingCalls), Action: specs.ActAllow})

	// The kernel mounts a new /proc only where the present one has nothing mounted over it.
	// The files that could harm the node belong to its root, which no process of a pod is.
	inProc := func(path string) bool { return strings.HasPrefix(path, "/proc/") }
	linux.MaskedPaths = slices.DeleteFunc(slices.Clone(linux.MaskedPaths), inProc)
	linux.ReadonlyPaths = slices.DeleteFunc(slices.Clone(linux.ReadonlyPaths), inProc)

	// Under cgroup v2 crun gives the container's cgroup to the pod's root, who can now mount it for writing.
	// A process that moved to a cgroup beneath it would be hidden from timeouts, kills and the scores for memory.
	if unifiedCgroups {
		files := map[string]string{"cgroup.max.descendants": "0"}
		maps.Copy(files, linux.Resources.Unified)
		linux.Resources.Unified = files
	}
}
