package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// webContainer is Busybox's web server on a port, with a readiness probe.
func webContainer(port int, probe string) string {
	return fmt.Sprintf(`{"name": "web-%d", "image": "busybox:lab", "command": ["httpd", "-f", "-p", "%[1]d", "-h", "/etc"],
		"limits": {"memory_mib": %d}, "stop": {"signal": "SIGKILL"}, "readiness": {%s}}`, port, memoryMiB, probe)
}

func httpProbe(port int) string { return fmt.Sprintf(`"http": {"port": %d, "path": "/group"}`, port) }

func manyContainers(t *trial) {
	z := t.side.(*zeroSide).zero
	z.Push(lab.Busybox(t))
	start := func(count int) float64 {
		containers := make([]string, count)
		for i := range containers {
			containers[i] = webContainer(helloPort+i, httpProbe(helloPort+i))
		}
		defer z.Delete("many")
		return milliseconds(func() {
			z.Apply(fmt.Sprintf(`{"name": "many", "pod": {"containers": [%s]}}`, strings.Join(containers, ",")))
			pod := z.WaitState("many", api.WorkloadReady)[0]
			for i := range count {
				z.Get(pod, helloPort+i, "/group")
			}
		})
	}
	start(1) // unpacks the image
	for range 3 * t.rounds {
		one, ten := start(1), start(10)
		t.record("containers", ten)
		t.record("containers-growth", ten/one)
	}
}

// probes divides the CPU of all but the pods, and that of their helpers, by the checks that the pods have seen.
func probes(t *trial) {
	z := t.side.(*zeroSide).zero
	z.Push(lab.Busybox(t))
	cost := func(pods int, probe string, checks func(pid int) int) (costs []float64) {
		z.Apply(fmt.Sprintf(`{"name": "probed", "settings": {"replicas": %d}, "pod": {"containers": [%s]}}`,
			pods, webContainer(helloPort, probe)))
		defer z.Delete("probed")
		z.WaitState("probed", api.WorkloadReady)
		var servers []int
		for _, p := range z.PodProcesses() {
			if parent, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.Parent)); p.Args[0] == "httpd" &&
				!strings.HasSuffix(parent, "busybox") {
				servers = append(servers, p.PID)
			}
		}
		t.expect("servers", len(servers), pods)
		seen := func() (sum int) {
			for _, pid := range servers {
				sum += checks(pid)
			}
			return sum
		}
		time.Sleep(t.settle / 2)
		for range t.rounds {
			before, helpers := seen(), t.helperCPU()
			cpu := t.cpuDuring(func() {
				time.Sleep(3 * time.Second)
				z.Eventually(func() error { // a few pods may all be between checks
					if seen() == before {
						return errors.New("no pod was probed")
					}
					return nil
				})
			})
			costs = append(costs, (cpu+t.helperCPU()-helpers)/float64(seen()-before))
		}
		t.expect("ready pods", z.Workload("probed").Status.Ready, pods)
		return costs
	}
	overHTTP := httpProbe(helloPort) + `, "period_seconds": 1`
	few := median(cost(max(1, t.Pods/10), overHTTP, t.connectionsTaken))
	for _, many := range cost(t.Pods, overHTTP, t.connectionsTaken) {
		t.record("probe-http", many)
		t.record("probe-growth", many/few)
	}
	for _, each := range cost(t.Pods, `"exec": {"command": ["sh", "-c", "echo >>/tmp/checks"]}`, func(pid int) int {
		marks, err := os.ReadFile(fmt.Sprintf("/proc/%d/root/tmp/checks", pid))
		t.must(err)
		return len(marks)
	}) {
		t.record("probe-exec", each)
	}
}

// connectionsTaken is the kernel's count of the TCP connections that were made to a process's network.
func (t *trial) connectionsTaken(pid int) int {
	const passiveOpens = 5
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/snmp", pid))
	t.must(err)
	count, err := strconv.Atoi(strings.Fields(strings.Split(string(counters), "\nTcp:")[2])[passiveOpens])
	t.must(err)
	return count
}
