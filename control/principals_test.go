package control_test

import (
	"net/http"
	"slices"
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

func TestAPrincipalReachesWhatItIsAllowedOfItsOwnWorkloads(t *testing.T) {
	c := newCluster(t)
	c.addNamespace("rival")
	const units = "whoAmI listUnits getUnit createUnit updateUnit deleteUnit startUnit stopUnit releaseUnit allocate listEvents "
	for allow, routes := range map[string]string{
		"logs": "listLogSources readLogs unitLogs", "forward": "unitForward",
		"exec": `unitExec runCommand streamCommand listCommands getCommand attachCommand
			feedCommand resizeCommand signalCommand killCommand`,
		"files": "readFile writeFile removeFile statFile listFiles makeFolder moveFile readArchive writeArchive",
		"volumes": `listVolumes getVolume listOperations getOperation
			deleteVolume snapshotVolume deleteSnapshot restoreVolume exportVolume importVolume cloneVolume resetUnit`,
	} {
		c.deploy(workload{name: allow, pod: `"principal": {"workloads": ["web"], "allow": ["` + allow + `"]}`})
		token := c.newToken(api.NewToken{Name: allow, Principal: "default/" + allow}).Token
		for _, endpoint := range api.Endpoints {
			if slices.Contains(publicRoutes, endpoint.Name) {
				continue
			}
			reaches := func(namespace, name string) bool {
				if strings.Contains(endpoint.Path, "/volumes/") {
					name += ".0.data"
				}
				status, _ := c.raw(endpoint.Method, pathOf(endpoint, namespace, name)+"?nothing", token, "")
				return status != http.StatusForbidden
			}
			open, what := slices.Contains(strings.Fields(units+routes), endpoint.Name), endpoint.Name+" with "+allow
			equal(t, what, reaches("default", "web"), open)
			equal(t, what+" at another workload", reaches("default", "web2"), open && !strings.Contains(endpoint.Path, "{name}"))
			equal(t, what+" in another namespace", reaches("rival", "web"), endpoint.Name == api.WhoAmI.Name)
		}
	}
}

func TestAPrincipalListsItsOwnVolumesAndItsCommandsAreRecorded(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.store(1000)
	own, other := database(100, ""), database(100, "")
	other.name = own.named() + "2"
	own.pod += `, "principal": {"workloads": ["` + own.named() + `"], "allow": ["exec", "volumes"]}`
	c.deploy(own)
	p := node.await(1)[0]
	c.deploy(other)
	node.await(2)
	caller := c.withToken(p.token(time.Now().Add(time.Hour)))
	equal(t, "all volumes", len(must.Get(client.Get(c.ctx, c.client, api.ListVolumes, in())).Volumes), 2)
	listed := must.Get(client.Get(c.ctx, caller, api.ListVolumes, in())).Volumes
	equal(t, "its volumes", len(listed), 1)
	equal(t, "its volume", listed[0].Name, own.named()+".0.data")

	go func() {
		_, stream := node.answer()
		_ = stream.Finish(c.ctx, api.Result{})
	}()
	must.Get(caller.OpenStream(c.ctx, api.UnitExec, in(own.named(), "0").With("command", "sh"))).Close()
	entry := must.Get(client.Get(c.ctx, c.client, api.ListAudit, client.At())).Entries[0]
	equal(t, "the record", entry.By+" "+entry.Action, "principal/default/"+own.named()+" unitExec")
	c.refused(failure(client.Get(c.ctx, caller, api.ListLogSources, in(own.named()))), api.Forbidden, "logs", "pod.principal.allow")
}
