package containers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/zero/zero/runtime/process"
)

// sweep kills the shims that no container needs, and removes the sockets that they and dead shims leave.
// containerd forgets a shim if it dies between deleting a shim's last task and stopping the shim.
//
// A shim is known by its socket. Its -id is that of whichever container started it, which after
// the death of a group's first shim is not the group's name.
func (s *shims) sweep(ctx context.Context, daemon Daemon) {
	// A group has its name before its shim starts, and no name comes twice. So what is listed first and then found unneeded is stale.
	entries, _ := os.ReadDir(daemon.shimSockets())
	stale := map[string]bool{}
	for _, entry := range entries {
		stale[filepath.Join(daemon.shimSockets(), entry.Name())] = true
	}
	for name := range s.names() {
		delete(stale, strings.TrimPrefix(daemon.shimAddress(ctx, name), "unix://"))
	}
	if len(stale) == 0 {
		return
	}
	table, _ := os.ReadFile("/proc/net/unix")
	sockets := boundTo(string(table), stale)
	for _, unused := range process.Find(func(pid int, args []string) bool {
		return slices.Contains(args, "-id") && args[len(args)-1] == daemon.Socket() && hasAnyOpen(pid, sockets)
	}) {
		unused.Signal(syscall.SIGKILL)
		unused.Await(ctx)
	}
	for path := range stale {
		_ = os.Remove(path) // its shim may just have done so
	}
}

// boundTo finds the sockets in /proc/net/unix that have one of some paths, by the names that their descriptors link to.
func boundTo(table string, paths map[string]bool) map[string]bool {
	const inode, path = 6, 7
	sockets := map[string]bool{}
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > path && paths[fields[path]] {
			sockets["socket:["+fields[inode]+"]"] = true
		}
	}
	return sockets
}

func hasAnyOpen(pid int, sockets map[string]bool) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		target, _ := os.Readlink(descriptor)
		return sockets[target]
	})
}
