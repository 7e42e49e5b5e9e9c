package control_test

import (
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

func TestAPrincipalReadsNoLogLinesInUnits(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{pod: `"principal": {"workloads": ["web"]}`, container: `"args": ["wait"]`})
	p := node.await(1)[0]
	const line = "password=hunter2"
	node.settle()
	// The node speaks protocol 1, in which the line is part of a sentence.
	const reason = `container main keeps exiting, and last wrote "` + line + `"; see zero logs`
	unready := link.Event{Number: 100, Type: unit.EventUnready, Time: time.Now(), Data: unit.EventData{Reason: reason}}
	node.send(link.Report{Pods: []link.PodStatus{{
		Pod: p.Pod, Phase: link.Running, Revision: p.Revision, Reason: reason,
		Lifecycle:  link.LifecycleStatus{Events: []link.Event{unready}},
		Containers: []api.Container{{Name: "main", LastExit: &api.Exit{Code: 3, Log: []string{line}}}},
	}}})
	node.settle()
	seenBy := func(caller *client.Client) string {
		return string(must.Get(json.Marshal([]api.Unit{
			must.Get(client.Get(c.ctx, caller, api.ListUnits, in("web"))).Units[0],
			must.Get(client.Get(c.ctx, caller, api.GetUnit, in("web", p.UnitKey))),
			must.Get(client.Call(c.ctx, caller, api.UpdateUnit, in("web", p.UnitKey), api.UnitChange{})),
		})))
	}
	for _, token := range []string{
		must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "outside", Principal: "default/web"})).Token,
		link.PodToken{Node: "a", Pod: p.Pod, ExpiresAt: time.Now().Add(time.Hour)}.Sign(p.Lifecycle.Principal.Key),
	} {
		seen := seenBy(c.withToken(token))
		contains(t, seen, "keeps exiting", `"code":3`)
		events := must.Get(client.Get(c.ctx, c.withToken(token), api.ListEvents, in("web"))).Events
		equal(t, "the event's reason", events[len(events)-1].Data.Reason, "container main keeps exiting; see zero logs")
		equal(t, "log lines that a principal sees", strings.Count(seen, line), 0)
	}
	equal(t, "log lines that an operator sees", strings.Count(seenBy(c.client), line), 6)
}
