package containers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/spec"
)

// When memory runs out, the kernel kills the process that has the most of it, counting each point of oom_score_adj as a
// thousandth of all there is. A container that reserves its ceiling has no points, like the node's own programs.
const maxOOMScore = 1000

// PodMemoryMiB is the memory that pods may have in all. A machine that is itself a container has only its cgroup's.
func PodMemoryMiB() int {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // fails only for a bad pointer
	total := int64(system.Totalram * uint64(system.Unit))
	text, _ := os.ReadFile(cgroups{unified: UnifiedCgroups()}.memoryLimitFile())
	if limit := numberAfter(string(text), ""); limit > 0 {
		total = min(total, limit)
	}
	totalMiB := int(total >> 20)
	return max(totalMiB-max(totalMiB/20, 128), 1) // the rest is for the system and Zero
}

// memoryFile is the path of a file of a container's memory controller, or of the parent's for no id.
func (c cgroups) memoryFile(id, name string) string {
	if c.unified {
		return filepath.Join(cgroupMount, c.path(id), name)
	}
	return filepath.Join(cgroupMount, "memory", c.path(id), name)
}

func (c cgroups) memoryLimitFile() string {
	if c.unified {
		return c.memoryFile("", "memory.max")
	}
	return c.memoryFile("", "memory.limit_in_bytes")
}

// limitAllPods makes pods run out of memory among themselves, before the node does. The parent must have a container.
func (c cgroups) limitAllPods() error {
	if err := os.WriteFile(c.memoryLimitFile(), []byte(strconv.Itoa(PodMemoryMiB()<<20)), 0); err != nil {
		return fmt.Errorf("limiting the memory of all pods: %w", err)
	}
	return nil
}

// usualOOMScore gives a point for all the memory that a container does not reserve. So the kernel itself picks the process that
// is furthest above its container's reservation, however fast that grows.
func usualOOMScore(limits spec.Limits) int {
	all := PodMemoryMiB()
	return max(maxOOMScore-(maxOOMScore*limits.ReservedMiB()+all-1)/all, 1)
}

// reserve adds a container's reservations to its configuration.
func (c cgroups) reserve(out *specs.Spec, limits spec.Limits) {
	resources := out.Linux.Resources
	if limits.Overcommits() {
		out.Process.OOMScoreAdj = new(usualOOMScore(limits))
	}
	if c.unified { // memory.low, which spares its file cache. Cgroup v1's soft limit is deprecated.
		resources.Memory.Reservation = new(int64(limits.ReservedMiB()) << 20)
	}
	// Each reserved core weighs as much as ten containers that reserve none.
	const usualWeight, maxWeight, usualShares = 100, 10_000, 1024
	switch weight := min(usualWeight+limits.ReservedMilliCPU(), maxWeight); {
	case weight == usualWeight:
	case c.unified: // runtimes differ in how they turn shares into a weight
		resources.Unified = map[string]string{"cpu.weight": strconv.Itoa(weight)}
	default:
		resources.CPU.Shares = new(uint64(weight * usualShares / usualWeight))
	}
}

// WatchReservation gives all of a container's processes the highest score while together they use more memory than it reserves,
// since the kernel looks at each alone. It runs until the context ends.
func (r *Runtime) WatchReservation(ctx context.Context, id string, limits spec.Limits) {
	usual, scores := usualOOMScore(limits), map[string]int{}
	for {
		score := usual
		if r.cgroups.memoryInUse(id) > int64(limits.ReservedMiB())<<20 {
			score = maxOOMScore
		}
		before := scores
		scores = map[string]int{}
		members, _ := os.ReadFile(r.cgroups.memoryFile(id, "cgroup.procs"))
		for _, pid := range strings.Fields(string(members)) {
			if before[pid] == score || r.cgroups.setOOMScore(id, pid, score) {
				scores[pid] = score
			}
		}
		if !loop.Sleep(ctx, time.Second) {
			return
		}
	}
}

// setOOMScore reports whether the process is still the container's, and has the score now.
func (c cgroups) setOOMScore(id, pid string, score int) bool {
	file, err := os.OpenFile("/proc/"+pid+"/oom_score_adj", os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	// The id may have been reused before the file was opened.
	if number, _ := strconv.Atoi(pid); !c.contains(id, number) {
		return false
	}
	_, err = file.WriteString(strconv.Itoa(score))
	return err == nil
}
