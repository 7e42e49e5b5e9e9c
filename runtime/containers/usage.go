package containers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/zero/zero/schemas/api"
)

// Usage reads what a container uses from its cgroup. One that has none uses nothing.
func (r *Runtime) Usage(id string) (usage api.ContainerUsage) {
	c := r.cgroups
	read := func(controller, name string) string {
		if c.unified {
			controller = ""
		}
		text, _ := os.ReadFile(filepath.Join(cgroupMount, controller, c.path(id), name))
		return "\n" + string(text)
	}
	cpu, memory := read("cpu", "cpu.stat"), read("memory", "memory.stat")
	usage.Processes = numberAfter(read("pids", "pids.current"), "\n")
	if c.unified {
		usage.CPUSeconds, usage.ThrottledSeconds = float64(numberAfter(cpu, "\nusage_usec "))/1e6,
			float64(numberAfter(cpu, "\nthrottled_usec "))/1e6
		usage.MemoryBytes = numberAfter(read("memory", "memory.current"), "\n") - numberAfter(memory, "\ninactive_file ")
	} else {
		usage.CPUSeconds, usage.ThrottledSeconds = float64(numberAfter(read("cpuacct", "cpuacct.usage"), "\n"))/1e9,
			float64(numberAfter(cpu, "\nthrottled_time "))/1e9
		usage.MemoryBytes = numberAfter(read("memory", "memory.usage_in_bytes"), "\n") - numberAfter(memory, "\ntotal_inactive_file ")
	}
	usage.MemoryBytes = max(usage.MemoryBytes, 0) // the two were not read at one moment
	return usage
}

func numberAfter(text, prefix string) int64 {
	_, rest, _ := strings.Cut(text, prefix)
	digits, _, _ := strings.Cut(rest, "\n")
	number, _ := strconv.ParseInt(digits, 10, 64)
	return number
}
