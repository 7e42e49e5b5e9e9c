package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/conformance/lab"
)

// expect fails the trial unless the work that was timed was all done.
func (t *trial) expect(what string, got, want int) {
	if got != want {
		t.Fatalf("%s: %d, and not %d", what, got, want)
	}
}

// recordGrowth records the time of some work, and that over ten times the time of a tenth of it. It returns the first.
func (t *trial) recordGrowth(row, growthRow string, tenth, whole float64) float64 {
	t.record(row, whole)
	t.record(growthRow, whole/tenth/10)
	return whole
}

// tally counts what is written to it.
type tally struct{ bytes, lines int }

func (c *tally) Write(data []byte) (int, error) {
	c.bytes += len(data)
	c.lines += bytes.Count(data, []byte{'\n'})
	return len(data), nil
}

// overheadCPU is the milliseconds of CPU that all but the pods use while f runs, with the children that they wait for.
func (t *trial) overheadCPU(f func()) float64 {
	processes := lab.Processes(t.host)
	used := func() map[int]float64 {
		const childTicks, tickMS = 13, 10
		all := map[int]float64{}
		for _, p := range processes {
			var own unix.Timespec
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID))
			if p.InPod || err != nil || unix.ClockGettime(int32(^p.PID<<3|2), &own) != nil { // the id is clock_getcpuclockid's
				continue
			}
			all[p.PID] = float64(own.Nano()) / 1e6
			for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[childTicks:][:2] {
				ticks, _ := strconv.ParseFloat(field, 64)
				all[p.PID] += ticks * tickMS
			}
		}
		return all
	}
	before, sum := used(), 0.0
	f()
	for pid, after := range used() {
		sum += after - before[pid]
	}
	return sum
}
