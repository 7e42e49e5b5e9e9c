package compose

import (
	"cmp"
	"math"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/zero/zero/client/convert"
)

func (c *converter) limits(s *service) {
	const dockerCPUPeriod = 100_000
	resources := cmp.Or(s.Deploy, &types.DeployConfig{}).Resources
	ceiling, reserved := cmp.Or(resources.Limits, &types.Resource{}), cmp.Or(resources.Reservations, &types.Resource{})
	quota := float32(max(s.CPUQuota, 0)) / float32(cmp.Or(s.CPUPeriod, dockerCPUPeriod))
	cpu, memory := cores(cmp.Or(float32(ceiling.NanoCPUs), s.CPUS, quota)), mebibytes(cmp.Or(ceiling.MemoryBytes, s.MemLimit))
	reservedMiB := mebibytes(cmp.Or(reserved.MemoryBytes, s.MemReservation))
	s.pod.ShmMiB = mebibytes(s.ShmSize)

	limits := &s.container.Limits
	limits.CPUReserved = cores(float32(reserved.NanoCPUs))
	limits.CPU = cmp.Or(cpu, convert.DefaultCPU+limits.CPUReserved)
	limits.MemoryMiB = cmp.Or(memory, convert.DefaultMemoryMiB+reservedMiB+s.pod.ShmMiB)
	limits.MemoryReservedMiB = min(cmp.Or(reservedMiB, convert.DefaultReservedMiB), limits.MemoryMiB)
	limits.Processes = int(max(cmp.Or(ceiling.Pids, s.PidsLimit), 0))
	if cpu == 0 || memory == 0 {
		c.note("", "Where the project sets no limit, a container may use %d cores and %d MiB, and reserves %d MiB",
			convert.DefaultCPU, convert.DefaultMemoryMiB, convert.DefaultReservedMiB)
	}
	if files := s.Ulimits["nofile"]; files != nil {
		limits.OpenFiles = max(cmp.Or(files.Single, files.Hard), 0)
		if files.Soft != files.Hard {
			c.note(s.key("ulimits.nofile.soft"), "has no effect here: the soft limit starts at the hard one")
		}
	}
}

func cores(count float32) float64 { return math.Round(float64(count)*1000) / 1000 }

// mebibytes rounds up, and reads Docker's -1 for no limit as unset.
func mebibytes(size types.UnitBytes) int { return int((max(size, 0) + 1<<20 - 1) >> 20) }
