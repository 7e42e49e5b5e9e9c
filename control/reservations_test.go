package control_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func TestPlacementCountsReservations(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	plan := func(name string, replicas int, containers ...string) (api.Plan, error) {
		for i, more := range containers {
			containers[i] = fmt.Sprintf(`{"name": "c%d", "image": "web:1", %s}`, i, more)
		}
		return c.planText(name, fmt.Sprintf(`{"name": %q, "settings": {"replicas": %d}, "pod": {"containers": [%s]}}`,
			name, replicas, strings.Join(containers, ", ")))
	}
	misfit := func(replicas int, limits string) string {
		return must.Get(plan("other", replicas, `"limits": {`+limits+`}`)).Fit.Reason
	}
	c.refused(failure(plan("web", 1, `"limits": {"memory_reserved_mib": 257}`)), api.Invalid, "memory_reserved_mib", "ceiling of 256 MiB")
	c.refused(failure(plan("web", 1, `"limits": {"cpu": 0.5, "cpu_reserved": 0.6}`)), api.Invalid, "cpu_reserved", "ceiling of 0.5")
	node.host.MemoryMiB, node.host.CPUs = 1000, 2
	node.send(link.Report{Host: &node.host})
	node.settle()
	contains(t, misfit(1, `"memory_reserved_mib": 100`), "too old for pod.containers[0].limits.memory_reserved_mib")
	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()

	must.Get(c.apply(must.Get(plan("web", 2, `"limits": {"memory_mib": 4000, "memory_reserved_mib": 100, "cpu_reserved": 0.1}`,
		`"limits": {"memory_mib": 50, "cpu_reserved": 0.2}`, `"role": "init", "limits": {"memory_mib": 120, "cpu_reserved": 0.7}`))))
	c.await("web", api.WorkloadReady)
	node.disconnect()
	c.stop()
	c.start()
	node.connect()
	equal(t, "the reserved memory", c.node("a").ReservedMemoryMiB, 300)
	equal(t, "the reserved CPU", c.node("a").ReservedCPU, 1.4)
	equal(t, "the obstacle to an exact fit", misfit(2, `"memory_mib": 900, "memory_reserved_mib": 350, "cpu_reserved": 0.3`), "")
	contains(t, misfit(1, `"memory_mib": 900, "memory_reserved_mib": 701`), "700 MiB free", "lower limits.memory_reserved_mib")
	contains(t, misfit(1, `"cpu_reserved": 0.61`), "reserves 0.61 CPU", "has 0.6 free")
	contains(t, misfit(1, `"cpu": 3, "cpu_reserved": 3`), "has 2 in all")
	contains(t, misfit(2, `"cpu_reserved": 0.5`), "room for 1 of the 2 pods", "0.5 CPU each", "limits.cpu_reserved")
	half := `"limits": {"cpu_reserved": 0.5}`
	together := must.Get(c.planSet("", workload{name: "x", container: half}, workload{name: "y", container: half}))
	contains(t, together.Fit.Reason, "reserve 1 more CPU", "have 0.6 free")

	must.Get(c.apply(must.Get(plan("other", 1, `"limits": {"cpu_reserved": 1}`))))
	contains(t, c.await("other", api.WorkloadStalled).Reason, "limits.cpu_reserved")
	c.remove("web")
	c.await("other", api.WorkloadReady)
	equal(t, "the reserved CPU", c.node("a").ReservedCPU, 1)
}
