package main

import (
	"bytes"

	"github.com/zero/zero/test/lab"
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

// counter counts what is written to it.
type counter struct{ bytes, lines int }

func (c *counter) Write(data []byte) (int, error) {
	c.bytes += len(data)
	c.lines += bytes.Count(data, []byte{'\n'})
	return len(data), nil
}

// cpuDuring is the milliseconds of CPU that all but the pods use while f runs.
func (t *trial) cpuDuring(f func()) float64 {
	outsidePods := func(p lab.Process) bool { return !p.InPod }
	before := t.cpuOf(outsidePods)
	f()
	return (t.cpuOf(outsidePods) - before).Seconds() * 1000
}
