package control_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

func TestAStatefulUnitsGenerationNeverStartsAgain(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a").takeClaims(always)
	scale := func(replicas int) {
		c.deploy(workload{top: `"stateful": true`, settings: fmt.Sprintf(`"replicas": %d, "drain_timeout_seconds": 0`, replicas)})
		c.poll("web", func(w api.Workload, _ error) bool {
			return w.Status.State == api.WorkloadReady && len(c.units("web")) == replicas
		})
	}
	release := func(generation int) error {
		return failure(client.Call(c.ctx, c.client, api.ReleaseUnit, in("web", "0"), api.UnitRelease{Generation: generation}))
	}
	scale(1)
	earlier := must.Get(c.allocate("", api.NewAllocation{}))
	for _, removeUnit := range []func(){func() { scale(0) }, func() { c.remove("web") }} {
		removeUnit()
		node.disconnect()
		c.restartWith(control.Config{})
		node.connect()
		scale(1)
		held := must.Get(c.allocate("", api.NewAllocation{}))
		equal(t, "the generation", held.Generation, earlier.Generation+1)
		c.refused(release(earlier.Generation), api.Conflict, "has ended")
		earlier = held
	}
	c.check(release(earlier.Generation))
}

// askAndHangUp asks for a unit, and closes its sending side once a function returns.
// It reads on, so that it returns only when control is done with the request.
func (c *cluster) askAndHangUp(key string, meanwhile func()) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.config.CA))
	request := must.Get(http.NewRequest(http.MethodPost, c.config.URL+pathOf(api.Allocate.Endpoint, "default", "web"),
		strings.NewReader(`{"wait_seconds": 60}`)))
	request.Header = http.Header{"Authorization": {"Bearer " + c.config.Token}, api.IdempotencyHeader: {key}}
	conn := must.Get(tls.Dial("tcp", request.URL.Host, &tls.Config{RootCAs: roots}))
	defer conn.Close()
	c.check(request.Write(conn))
	meanwhile()
	c.check(conn.CloseWrite())
	must.Get(http.ReadResponse(bufio.NewReader(conn), request)).Body.Close()
}

func TestACallerThatHasHungUpKeepsAUnitOnlyIfItHasAKey(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{settings: `"replicas": 0`})
	c.askAndHangUp("", func() {})
	c.deploy(workload{settings: `"replicas": 1`})
	c.await("web", api.WorkloadReady)
	equal(t, "the allocation of a caller that left the queue", c.units("web")[0].Allocation, nil)

	var claimed *pod
	var claim link.Claim
	awaitClaim := func() {
		node.until(func() bool {
			for _, p := range node.pods {
				if p.Lifecycle.Claim != nil && p.Lifecycle.Claim.ID != claim.ID {
					claimed, claim = p, *p.Lifecycle.Claim
					return true
				}
			}
			return false
		})
	}
	confirm := func() {
		node.mutex.Lock()
		claimed.answerClaims(always)
		node.send(link.Report{Pods: []link.PodStatus{claimed.status}})
		node.mutex.Unlock()
		node.settle()
	}
	c.askAndHangUp("", awaitClaim)
	confirm()
	var ends []string
	for _, event := range must.Get(c.events("")).Events {
		if event.Type == unit.EventReleased {
			ends = append(ends, event.Data.AllocationID+" "+event.Data.Reason)
		}
	}
	equal(t, "ended allocations", strings.Join(ends, ", "), claim.ID+" abandoned")

	c.askAndHangUp("key", awaitClaim)
	confirm()
	held := must.Get(c.allocate("key", api.NewAllocation{}))
	equal(t, "the allocation under the key", held.ID+held.Ended, claim.ID)
}
