package containers

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The kernel makes a move between cgroups wait for an RCU grace period, 10 to 20 ms, unless another move has just ended.
const (
	// movePause is shorter than a grace period.
	movePause = 2 * time.Millisecond
	// primingTime is longer than an OCI runtime needs to come to its move.
	primingTime = 60 * time.Millisecond
)

// primeMoves takes that wait while the shim and the OCI runtime start, by moving this process to where it is already.
func (c cgroups) primeMoves(ctx context.Context) {
	file, found := c.ownMembers()
	for start := time.Now(); found && ctx.Err() == nil && time.Since(start) < primingTime; time.Sleep(movePause) {
		if os.WriteFile(file, []byte("0"), 0) != nil {
			return
		}
	}
}

// ownMembers finds the cgroup.procs that lists this process.
func (c cgroups) ownMembers() (file string, found bool) {
	hierarchy := c.pidsHierarchy()
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && fields[1] == hierarchy {
			file = filepath.Join(cgroupMount, hierarchy, fields[2], "cgroup.procs")
		}
	}
	// The path leads elsewhere if the mount's root is not that of this cgroup namespace.
	members, _ := os.ReadFile(file)
	return file, slices.Contains(strings.Fields(string(members)), strconv.Itoa(os.Getpid()))
}
