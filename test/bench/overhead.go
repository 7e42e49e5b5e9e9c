package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/test/lab"
)

// restWindow holds one turn of the slowest periodic task of any side, which is Zero's sweep.
const restWindow = time.Minute

// restingCPU is the share of one core that every process but the workload's own uses while nothing is asked of it.
func (t *trial) restingCPU() float64 {
	before, start := t.cpuOf(isOverhead), time.Now()
	time.Sleep(restWindow)
	return 100 * (t.cpuOf(isOverhead) - before).Seconds() / time.Since(start).Seconds()
}

// cpuOf sums the CPU time of some processes, with that of their children that have ended.
func (t *trial) cpuOf(counts func(lab.Process) bool) (total time.Duration) {
	for _, process := range lab.Processes(t.host) {
		var own unix.Timespec
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process.PID))
		if counts(process) && err == nil && unix.ClockGettime(cpuClock(process.PID), &own) == nil { // an error means that it has just ended
			total += time.Duration(own.Nano()) + childTime(string(stat))
		}
	}
	return total
}

// cpuClock is a process's, as clock_getcpuclockid makes it. It is finer than the ticks of stat.
func cpuClock(pid int) int32 { return int32(^pid<<3 | 2) }

// childTime reads cutime and cstime from the text of /proc/PID/stat.
func childTime(stat string) (total time.Duration) {
	const tick = 10 * time.Millisecond
	afterName := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	for _, field := range afterName[13:15] {
		ticks, _ := strconv.Atoi(field)
		total += time.Duration(ticks) * tick
	}
	return total
}

// A multiWorkloadSide runs workloads of one pod each.
type multiWorkloadSide interface {
	// runOne stores a workload of one pod. Many may call it at once.
	runOne(name string) error
	// awaitEach returns the addresses of those workloads' pods once all are ready.
	awaitEach(names []string) []netip.Addr
}

func differentWorkloads(t *trial) {
	side, names := t.side.(multiWorkloadSide), make([]string, t.Pods)
	t.parallel(t.Clients, 0, t.Pods, func(i int) error {
		names[i] = fmt.Sprint("different-", i)
		return side.runOne(names[i])
	})
	t.awaitAnswers(side.awaitEach(names))
	t.confirmRunning(t.Pods)
	for range t.rounds {
		t.rest()
		t.record("memory-different", t.overheadMiB())
	}
}

func (z *zeroSide) runOne(name string) error { return z.planAndApply(z.spec(name, 1, 0)) }

func (z *zeroSide) awaitEach(names []string) (addresses []netip.Addr) {
	for _, name := range names {
		addresses = append(addresses, z.awaitWorkload(name, 1)...)
	}
	return addresses
}

func (k *kubernetesSide) runOne(name string) error {
	if err := k.create(name); err != nil {
		return err
	}
	_, err := k.call(http.MethodPatch, deployments+"/"+name+"/scale", `{"spec": {"replicas": 1}}`)
	return err
}

func (k *kubernetesSide) awaitEach(names []string) []netip.Addr { return k.awaitSettled(len(names)) }

// A full node has this many steps of -pods pods. At the usual limit they would reserve 32 GiB.
const (
	fullSteps     = 5
	fullMemoryMiB = 32
)

func fullNode(t *trial) {
	z := t.side.(*zeroSide)
	z.memoryMiB = fullMemoryMiB
	for range t.rounds {
		var steps []float64
		answered := map[netip.Addr]bool{}
		for step := 1; step <= fullSteps; step++ {
			if step == 1 || step == fullSteps {
				t.rest()
			}
			steps = append(steps, milliseconds(func() {
				z.scale(step * t.Pods)
				var fresh []netip.Addr
				for _, address := range z.awaitSettled(step * t.Pods) {
					if !answered[address] {
						answered[address], fresh = true, append(fresh, address)
					}
				}
				t.awaitAnswers(fresh)
			}))
			t.confirmRunning(step * t.Pods)
		}
		t.record("full-first", steps[0])
		t.record("full-last", steps[fullSteps-1])
		t.record("full-growth", steps[fullSteps-1]/steps[0])
		t.record("full-restart", z.timeAgentRestart())
		t.resize(0)
	}
}
