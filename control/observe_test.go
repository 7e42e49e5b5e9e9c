package control_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func (c *cluster) audit(target client.Target) string {
	var lines []string
	for _, e := range must.Get(client.Get(c.ctx, c.client, api.ListAudit, target)).Entries {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%d %s %s %s %s/%s %s",
			e.Sequence, e.By, e.From, e.Action, e.Namespace, e.Name, e.Detail)))
	}
	return strings.Join(lines, "\n")
}

func TestTheRecordHasEachChangeAndNothingElse(t *testing.T) {
	c := newCluster(t)
	c.client = c.withToken(must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "ci"})).Token)
	c.setSecret("db", "hunter2")
	stale := must.Get(c.plan(workload{}))
	c.deploy(workload{})
	c.deploy(workload{}) // changes nothing
	c.refused(failure(c.apply(stale)), api.Conflict)
	c.deploy(workload{container: `"env": {"MODE": "hush"}`, settings: `"replicas": 3`})
	c.check(c.deleteSecret("db", "1"))
	c.stop()
	c.start()
	c.remove("web")

	equal(t, "the record", c.audit(client.At().With("limit", "6")), `7 admin 127.0.0.1 deleteWorkload default/web
6 ci 127.0.0.1 deleteSecret default/db version 1
5 ci 127.0.0.1 applyWorkload default/web revision 2, settings version 2: pod.containers[0].env.MODE, settings.replicas from 1 to 3
4 ci 127.0.0.1 applyWorkload default/web revision 1, settings version 1
3 ci 127.0.0.1 putSecret default/db version 1
2 admin 127.0.0.1 createToken /ci`)
	equal(t, "a part", c.audit(client.At().With("by", "ci").With("name", "db").With("before", "6")),
		"3 ci 127.0.0.1 putSecret default/db version 1")
	contains(t, c.audit(client.At().With("before", "2")), "pushImage /web:1 web:1@sha256:")
	equal(t, "another namespace", c.audit(client.At().With("namespace", "games")), "")
}

func TestMetricsNeedATokenWhichNeedDoNothingElse(t *testing.T) {
	c := newCluster(t)
	c.addNode("one")
	c.deploy(workload{settings: `"replicas": 2`})
	c.await("web", api.WorkloadReady)
	token := must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "scraper", Metrics: true})).Token
	c.raw("STRANGE", "/made/up", "", "")

	_, text := c.raw("GET", api.GetMetrics.Path, token, "")
	contains(t, text, `zero_node_connected{node="one"} 1`, `zero_workload_ready_units{namespace="default",workload="web"} 2`,
		"zero_control_step_seconds_count",
		`zero_control_requests_total{code="202",route="POST /v1/namespaces/{namespace}/workloads/{name}/apply"} 1`,
		`zero_control_requests_total{code="404",route="/"} 1`)
	equal(t, "the linter's complaints", fmt.Sprint(must.Get(promlint.New(strings.NewReader(text)).Lint())), "[]")
	_, targets := c.raw("GET", api.ListMetricTargets.Path, token, "")
	contains(t, targets, `[{"targets":["`+strings.TrimPrefix(c.config.URL, "https://"), `"__metrics_path__":"/v1/nodes/one/metrics"`)

	for _, endpoint := range api.Endpoints {
		if !strings.Contains(endpoint.Path, "/metrics") && endpoint.Out != api.GetOpenAPI.Out && endpoint.Name != api.WhoAmI.Name {
			status, _ := c.raw(endpoint.Method, pathParameter.ReplaceAllString(endpoint.Path, "x"), token, "")
			equal(t, endpoint.Name, status, http.StatusForbidden)
		}
	}
}

func TestAnAgentOfAnotherReleaseWorksOrIsToldWhy(t *testing.T) {
	c := newCluster(t)
	a := c.addNode("one")
	c.deploy(workload{})
	before := a.await(1)[0]
	a.disconnect()
	node := func() api.Node { return must.Get(client.Get(c.ctx, c.client, api.ListNodes, client.At())).Nodes[0] }
	dial := func(release link.Release) (*websocket.Conn, error) {
		return a.client.Dial(c.ctx, link.SessionPath+"?"+release.Query().Encode())
	}

	c.refused(failure(dial(link.Release{Version: "v9", Oldest: link.Protocol + 1, Newest: link.Protocol + 2})), api.Conflict, "v9",
		"too new", "upgrade control first")
	contains(t, strings.Join(node().Host.Warnings, ""), "too new")

	// The next release speaks this protocol too, and says things that this one has not heard of.
	next := must.Get(dial(link.Release{Version: "v2", Oldest: link.Protocol, Newest: link.Protocol + 1}))
	defer func() { _ = next.CloseNow() }()
	c.check(next.Write(c.ctx, websocket.MessageText,
		fmt.Appendf(nil, `{"novelty": {"a": 1}, "host": {"agent_version": "v2", "architecture": "amd64", "memory_mib": 4096,
		"max_pods": 9, "gpus": 2}, "pods": [{"pod": %q, "phase": "running", "ready": true, "revision": 1, "mood": "good"}]}`, before.Pod)))
	go func() {
		for _, _, err := next.Read(c.ctx); err == nil; _, _, err = next.Read(c.ctx) {
		}
	}()
	c.check(next.Ping(c.ctx))
	equal(t, "the node", fmt.Sprint(node().Connected, node().Host.AgentVersion, node().Host.Warnings), fmt.Sprint(true, "v2", []string{}))
	equal(t, "the pod", c.units("web")[0].Pod, before.Pod)
	equal(t, "its state", c.units("web")[0].State, api.UnitReady)
}

func TestANodeDrainsItselfButCannotUndoAnOperatorsDrain(t *testing.T) {
	c := newCluster(t)
	one := c.addNode("one")
	c.deploy(workload{})
	one.await(1)
	leave := func(method string) link.Leaving {
		return must.Get(client.Send[link.Leaving](c.ctx, one.client, api.Endpoint{Method: method, Path: link.LeavePath}, client.At(), nil))
	}
	draining := func() bool { return must.Get(client.Get(c.ctx, c.client, api.GetNode, client.At("one"))).Draining }

	equal(t, "pods to wait for on the last node", leave("POST").Pods, 0)
	equal(t, "draining", draining(), true)
	leave("DELETE")
	equal(t, "draining once it is back", draining(), false)
	contains(t, c.audit(client.At().With("by", "node/one")), "undrainNode /one zero install", "drainNode /one zero uninstall", "joinNode")

	two := c.addNode("two")
	equal(t, "pods to wait for", leave("POST").Pods, 1)
	two.await(1)
	one.await(0)
	must.Get(client.Get(c.ctx, c.client, api.DrainNode, client.At("one")))
	leave("POST")
	leave("DELETE")
	equal(t, "draining after an operator's word", draining(), true)

	c.poll("web", func(w api.Workload, _ error) bool { return w.Status.Units == 1 })
	must.Get(client.Call(c.ctx, c.client, api.RemoveNode, client.At("one"), api.ForgetNode{Confirm: "one"}))
	equal(t, "pods of a forgotten node", leave("POST").Pods, 0)
	c.refused(failure(client.Send[link.Leaving](c.ctx, c.client, api.Endpoint{Method: "POST", Path: link.LeavePath}, client.At(), nil)),
		api.Unauthorized)
}

func TestTheRecordNamesGrantsAndSnapshots(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.store(1024)
	c.deploy(workload{pod: public(`"port": 443`)})
	caller := api.GrantParty{Cluster: must.Get(client.Get(c.ctx, c.client, api.ListGrants, in())).Cluster, Namespace: "default",
		Workload: "shop"}
	port := c.get("web").Spec.Pod.Listens[0].Name
	must.Get(client.Call(c.ctx, c.client, api.CreateGrant, in(), api.NewGrant{Name: "for-shop", Workload: "web", Port: port, To: caller}))
	contains(t, c.audit(client.At().With("name", "for-shop")), "createGrant default/for-shop")

	c.remove("web")
	c.deploy(database(64, ""))
	volume := volumeStatusOf(node.await(1)[0])
	node.store(1024, volume)
	must.Get(client.Call(c.ctx, c.client, api.SnapshotVolume, in(volume.Name), api.NewSnapshot{Name: "nightly"}))
	contains(t, c.audit(client.At().With("name", volume.Name)), "snapshotVolume default/"+volume.Name+" snapshot nightly")
}
