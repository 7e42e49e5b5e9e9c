package control_test

import (
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

func TestAnAgentOfProtocolOneIsSentAProbeForDefaultReadiness(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{pod: `"listens": [{"name": "http", "port": 8080}]`})
	probe := node.await(1)[0].revision.Pod.Containers[0].Readiness
	if probe == nil || probe.TCP.Port.Number != 8080 {
		t.Errorf("its readiness is %+v", probe)
	}
}

// An upgraded agent reports the events that its journal has from before, and so control stores them as the first release did.
func TestAStoredEventIsReadWithoutItsLogLine(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	c.deploy(workload{container: `"args": ["wait"]`})
	p := node.await(1)[0]
	node.settle()
	data := unit.EventData{Reason: `it exited, and last wrote "hunter2"; see zero logs`}
	node.send(link.Report{Pods: []link.PodStatus{{Pod: p.Pod, Phase: link.Running, Revision: p.Revision,
		Lifecycle: link.LifecycleStatus{Events: []link.Event{{Number: 100, Type: unit.EventUnready, Time: time.Now(), Data: data}}},
	}}})
	node.settle()
	events := must.Get(client.Get(c.ctx, c.client, api.ListEvents, in("web"))).Events
	equal(t, "the reason", events[len(events)-1].Data.Reason, "it exited; see zero logs")
}
