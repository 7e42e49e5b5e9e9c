package control_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func public(member string) string {
	return `"listens": [{"name": "p", "port": 80, "public": {` + member + `}}]`
}

func TestAPublicPortHasOneOwner(t *testing.T) {
	c := newCluster(t)
	first, second := workload{pod: public(`"port": 443`)}, workload{name: "other", pod: public(`"port": 443`)}
	late := must.Get(c.plan(second))
	c.deploy(first)
	c.refused(failure(c.apply(late)), api.Invalid, "the workload web of the namespace default has the public port 443/tcp")
	c.stop()
	c.start()
	c.refused(failure(c.plan(second)), api.Invalid, "pod.listens[0].public.port")
	c.refused(failure(c.plan(workload{pod: public(`"port": 20000`)})), api.Invalid, "20000 to 29999 are leased")
	c.deploy(workload{pod: public(`"port": 444`)})
	c.deploy(second)
	c.remove("other")
	c.deploy(first)
}

func TestLeasesLastAndRunOut(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.host.PortRange = api.PortRange{First: 21000, Last: 21002}
	node.send(link.Report{Host: &node.host})
	node.settle()
	game := func(replicas int) {
		c.deploy(workload{pod: public(`"per_unit": true`), settings: fmt.Sprint(`"replicas": `, replicas)})
	}
	leases := func() (ports []int) {
		for _, unit := range c.units("web") {
			for _, port := range unit.Ports {
				ports = append(ports, port.Port)
			}
		}
		return ports
	}
	game(2)
	c.await("web", api.WorkloadReady)
	game(1)
	c.await("web", api.WorkloadReady)
	c.stop()
	node.disconnect()
	c.start()
	node.connect()
	game(4)
	c.poll("web", func(w api.Workload, _ error) bool { return w.Status.Ready == 3 })
	equal(t, "leases", fmt.Sprint(leases()), "[21000 21002 21001]")
	contains(t, c.get("web").Status.Reason, "too few of its ports 21000 to 21002", "--port-range")
}

func TestASharedLeaseCountsOnceAndAvoidsThePodsOwnPorts(t *testing.T) {
	c := newCluster(t)
	node := c.addWebNode("a")
	node.host.PortRange = api.PortRange{First: 21000, Last: 21002}
	node.send(link.Report{Host: &node.host})
	node.settle()
	c.deploy(workload{settings: `"replicas": 2`, pod: `"listens": [{"name": "query", "port": 21000, "protocol": "udp"},
		{"name": "u", "port": "leased", "protocol": "udp", "public": {"per_unit": true, "same_port_as": "t"}},
		{"name": "t", "port": 80, "public": {"per_unit": true}}]`})
	c.await("web", api.WorkloadReady)
	var ports []int
	for _, unit := range c.units("web") {
		ports = append(ports, unit.Ports[1].Port, unit.Ports[2].Port)
		equal(t, "the port for UDP", unit.Ports[1].Port, unit.Ports[2].Port)
	}
	slices.Sort(ports)
	equal(t, "leases", fmt.Sprint(ports), "[21001 21001 21002 21002]")
	c.deploy(workload{name: "other", pod: public(`"per_unit": true`)})
	c.await("other", api.WorkloadReady)
	plan := must.Get(c.plan(workload{name: "caller", pod: `"connects": [{"workload": "web", "port": "u"}]`}))
	contains(t, strings.Join(plan.Warnings, "\n"), `a number in place of "leased"`)
}

func TestAPlanWarnsOfConnectsThatOpenNothing(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{name: "db", pod: `"listens": [{"name": "sql", "port": 5432}]`})
	plan := must.Get(c.plan(workload{pod: `"connects": [{"workload": "db", "port": 5432}, {"workload": "db", "port": "sq"},
		{"workload": "bd", "port": 1}, {"cidr": "192.168.0.0/24", "ports": [{"port": 53}]}]`}))
	equal(t, "warnings", strings.Join(plan.Warnings, "\n"), "pod.connects[1] opens nothing until db has the port sq in its listens\n"+
		"pod.connects[2] opens nothing until there is a workload bd in the namespace default")
	equal(t, "protocol", plan.Spec.Pod.Connects[3].Ports[0].Protocol, "tcp")
}

func TestANodeSpeaksOnlyOfItsOwnNetwork(t *testing.T) {
	c := newCluster(t)
	own, other := c.addNode("a"), c.addNode("b")
	c.deploy(workload{name: "dev"})
	pod := own.await(1)[0].Pod
	for name, a := range map[string]*agent{"go.dev": own, "elsewhere": other} {
		status := own.network()
		status.Denials = map[string][]link.Denial{pod: {{Name: name, Count: 2}}}
		a.send(link.Report{Network: status})
		a.settle()
	}
	if refused := c.get("dev").Refused; !slices.Equal(refused, []api.Refusal{{To: "go.dev", Count: 2, Connect: `{"internet": true}`}}) {
		t.Errorf("got %+v", refused)
	}
	contains(t, strings.Join(c.node("b").Host.Warnings, "\n"), "it has the WireGuard key of the node a")
}

func TestLabelsChangedAtOnceAreAllKept(t *testing.T) {
	c := newCluster(t)
	c.addNode("a", "old", "x")
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			must.Get(client.Call(c.ctx, c.client, api.LabelNode, client.At("a"),
				api.NodeLabels{Set: map[string]string{fmt.Sprint("l", i): "x"}, Remove: []string{"old"}}))
		})
	}
	writers.Wait()
	equal(t, "labels", len(c.node("a").Labels), 20)
}

func TestRenewalNeedsThePinnedKeyOfANodeThatIsNotForgotten(t *testing.T) {
	c := newCluster(t)
	key := newKey()
	node := must.Get(c.join(c.joinToken().Secret, "a", key))
	renewed := must.Get(c.requestCertificate(node, link.RenewPath, link.Join{Name: "b"}, key))
	session := must.Get(renewed.Dial(c.ctx, link.SessionPath))
	c.refused(failure(c.requestCertificate(node, link.RenewPath, link.Join{}, newKey())), api.Forbidden)
	c.refused(failure(c.requestCertificate(c.client, link.RenewPath, link.Join{Name: "a"}, key)), api.Unauthorized)

	forget := func(confirm string) error {
		return failure(client.Call(c.ctx, c.client, api.RemoveNode, client.At("a"), api.ForgetNode{Confirm: confirm}))
	}
	c.refused(forget("b"), api.Invalid, "confirm")
	c.check(forget("a"))
	for err := error(nil); err == nil; { // its session ends
		_, _, err = session.Read(c.ctx)
	}
	c.refused(failure(c.requestCertificate(renewed, link.RenewPath, link.Join{}, key)), api.Unauthorized, "forgotten")
	c.refused(failure(renewed.Dial(c.ctx, link.SessionPath)), api.Unauthorized, "forgotten")
	must.Get(c.join(c.joinToken().Secret, "a", newKey()))
	equal(t, "subnet", c.node("a").Subnet.String(), "10.208.4.0/22")
	c.refused(failure(renewed.Dial(c.ctx, link.SessionPath)), api.Unauthorized)
}

func TestAChangeOfNetworkAloneKeepsThePods(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	change := func(pod, summary string, keeps bool) {
		t.Helper()
		before := node.await(1)[0].Pod
		plan := must.Get(c.plan(workload{pod: pod}))
		contains(t, plan.Effect.Summary, summary)
		revision := must.Get(c.apply(plan)).Revision
		c.poll("web", func(w api.Workload, _ error) bool {
			units := c.units("web")
			return w.Status.State == api.WorkloadReady && len(units) == 1 && units[0].Revision == revision
		})
		equal(t, "whether the pod stays after "+summary, node.await(1)[0].Pod == before, keeps)
	}
	const (
		internet = `, "connects": [{"internet": true}]`
		inPlace  = "changes the network rules of 1 pod; nothing restarts"
	)
	c.deploy(workload{pod: public(`"port": 443`)})
	c.await("web", api.WorkloadReady)
	change(public(`"port": 443`)+internet, "replaces 1 pod, since the agent of the node a is too old", false)

	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	node.disconnect()
	c.stop()
	c.start()
	contains(t, must.Get(c.plan(workload{pod: public(`"port": 443`)})).Effect.Summary, inPlace) // before the node is back
	node.connect()
	change(public(`"port": 443`), inPlace, true)
	change(public(`"port": 444`), inPlace, true)
	change(`"listens": [{"name": "p", "port": 80, "from": [{"namespace": "shop", "workload": "web"}]}]`, inPlace, true)
	change(public(`"per_unit": true`), "replaces 1 pod", false)
	change(public(`"per_unit": true`)+internet, inPlace, true)
}

func TestAChangeOfNetworkRunsAFailedUnitAgain(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	c.deploy(workload{pod: `"restart": "never"`})
	node.end(node.await(1)[0], link.Failed, 1)
	plan := must.Get(c.plan(workload{pod: `"restart": "never", "connects": [{"internet": true}]`}))
	contains(t, plan.Effect.Summary, "runs 1 finished unit again")
}

func TestAnyPortAndAliasesWaitForNewAgents(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	open := workload{name: "db", pod: `"listens": [{"name": "all", "port": "any"}]`}
	c.refused(failure(c.plan(open)), api.Invalid, "pod.listens[0].port", "the node a is too old")
	c.deploy(workload{pod: `"connects": [{"workload": "db", "as": ["my_db"]}]`})
	contains(t, c.await("web", api.WorkloadStalled).Reason, "too old for pod.connects[0].as")

	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	c.await("web", api.WorkloadReady)
	status := node.network()
	status.Denials = map[string][]link.Denial{node.await(1)[0].Pod: {{Name: "my_db", Count: 1}}}
	node.send(link.Report{Network: status})
	node.settle()
	contains(t, fmt.Sprint(c.get("web").Refused), "the workload db, which does not exist")

	equal(t, "the default readiness", must.Get(c.plan(open)).Spec.Pod.DefaultReadiness, "")
	c.deploy(open)
	c.await("db", api.WorkloadReady)
	c.stop()
	c.start()
	equal(t, "the stored port", c.get("db").Spec.Pod.Listens[0].Port.String(), "any")
}
