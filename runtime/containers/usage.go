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
	cpu := read("cpu", "cpu.stat")
	usage.Processes = numberAfter(read("pids", "pids.current"), "\n")
	if c.unified {
		usage.CPUSeconds, usage.ThrottledSeconds = float64(numberAfter(cpu, "\nusage_usec "))/1e6,
			float64(numberAfter(cpu, "\nthrottled_usec "))/1e6
	} else {
		usage.CPUSeconds, usage.ThrottledSeconds = float64(numberAfter(read("cpuacct", "cpuacct.usage"), "\n"))/1e9,
			float64(numberAfter(cpu, "\nthrottled_time "))/1e9
	}
	usage.MemoryBytes = c.memoryInUse(id)
	return usage
}

// memoryInUse leaves out the file cache that the kernel would drop first.
func (c cgroups) memoryInUse(id string) int64 {
	currentFile, inactive := "memory.usage_in_bytes", "\ntotal_inactive_file "
	if c.unified {
		currentFile, inactive = "memory.current", "\ninactive_file "
	}
	current, _ := os.ReadFile(c.memoryFile(id, currentFile))
	stat, _ := os.ReadFile(c.memoryFile(id, "memory.stat"))
	return max(numberAfter(string(current), "")-numberAfter(string(stat), inactive), 0) // the two were not read at one moment
}

func numberAfter(text, prefix string) int64 {
	_, rest, _ := strings.Cut(text, prefix)
	digits, _, _ := strings.Cut(rest, "\n")
	number, _ := strconv.ParseInt(digits, 10, 64)
	return number
}
