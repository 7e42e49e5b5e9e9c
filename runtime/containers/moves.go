package containers

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The kernel makes a move between cgroups wait for an RCU grace period, about 10 ms, unless another move has just ended.
const (
	// movePause is shorter than a grace period.
	movePause = 2 * time.Millisecond
	// primingTime is longer than an OCI runtime needs to come to its move.
	primingTime = 60 * time.Millisecond
)

// startPriming triggers that wait early, so that it passes while the shim and the OCI runtime start. It does so by moving this process
// to the cgroup that it is in already. Nothing but speed depends on it; BenchmarkCgroupMove shows whether a kernel still has the wait.
func (c cgroups) startPriming(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var priming sync.WaitGroup
	priming.Go(func() { c.primeMoves(ctx) })
	return func() {
		cancel()
		priming.Wait()
	}
}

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
