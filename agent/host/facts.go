package host

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/restic"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/disk"
)

// Facts is what control is told of the machine.
func (l Layout) Facts(agentVersion, ociRuntime string) api.Host {
	facts := api.Host{
		AgentVersion: agentVersion, Architecture: runtime.GOARCH, OCIRuntime: ociRuntime, CPUs: runtime.NumCPU(),
		MemoryMiB: containers.PodMemoryMiB(),
		MaxPods:   MaxPods, GrowsMountedVolumes: disk.CanGrowMounted(), LacksRestic: !restic.Installed(),
	}
	if l.DiskIsLow() {
		facts.Warnings = append(facts.Warnings,
			fmt.Sprintf("the disk of %s %s: free some space, or pulls, logs and pods' writes will fail", l.Dir, link.DiskNearlyFull))
	}
	return facts
}

// DiskIsLow reports whether less than a tenth of the node's disk, and less than 5 GiB, is free.
func (l Layout) DiskIsLow() bool {
	var stat unix.Statfs_t
	return unix.Statfs(l.Dir, &stat) == nil && stat.Bavail < stat.Blocks/10 && stat.Bavail*uint64(stat.Bsize) < 5<<30
}
