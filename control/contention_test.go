package control_test

import (
	"fmt"
	"testing"

	"github.com/zero/zero/schemas/api"
)

func TestCallersAtOnceAreRefusedOnlyOnceThePoolIsEmpty(t *testing.T) {
	const units, callers = 48, 64
	c := newCluster(t)
	c.addNode("a").takeClaims(always)
	c.deploy(workload{container: `"limits": {"memory_mib": 8}`, settings: fmt.Sprintf(`"pool": {"ready": %d, "max": %[1]d}`, units)})
	c.await("web", api.WorkloadReady)
	given := make(chan string)
	for range callers {
		go func() {
			held, err := c.allocate("", api.NewAllocation{})
			if err != nil && !api.Is(err, api.Exhausted) {
				t.Error(err)
			}
			given <- held.Unit.ID
		}()
	}
	counts := map[string]int{}
	for range callers {
		counts[<-given]++
	}
	equal(t, "refusals", counts[""], callers-units)
	equal(t, "units given", len(counts)-1, units)
}
