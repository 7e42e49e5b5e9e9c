package control_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestStatusAdvisesNoEntryThatTheCallerHas(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{name: "site", pod: public(`"port": 443`), settings: `"replicas": 0`})
	must.Get(client.Call(c.ctx, c.client, api.CreateNamespace, client.At(), api.NewNamespace{Name: "billing"}))
	ledger := workload{name: "ledger", pod: `"listens": [{"name": "p", "port": 80}]`, settings: `"replicas": 0`}
	target := client.At("billing", "ledger")
	plan := must.Get(client.Send[api.Plan](c.ctx, c.client, api.PlanWorkload.Endpoint, target, strings.NewReader(ledger.String())))
	must.Get(client.Call(c.ctx, c.client, api.ApplyWorkload, target, plan.Apply()))

	at := func(address string, port uint16) link.Denial {
		return link.Denial{Address: netip.MustParseAddr(address), Port: link.Port{Protocol: spec.TCP, Number: port}}
	}
	const (
		internet = `{"internet": true}`
		site     = `{"workload": "site", "port": "p"}`
		cidr     = `{"cidr": "192.168.0.0/24", "ports": [{"port": 53}]}`
		allowed  = "the specs allow this now"
	)
	for i, test := range []struct {
		has             string
		refused         link.Denial
		connect, advice string
	}{
		{internet, at("203.0.113.9", 443), "", allowed},
		{internet, link.Denial{Name: "example.com"}, "", allowed},
		{cidr, at("192.168.0.7", 53), "", allowed},
		{cidr, at("192.168.0.7", 54), `{"cidr": "192.168.0.7/32", "ports": [{"port": 54, "protocol": "tcp"}]}`, ""},
		{cidr, at("192.0.2.1", 443), site, ""},
		{site, at("192.0.2.1", 443), "", allowed},
		{internet, at("192.0.2.1", 443), "", allowed},
		{internet, at("192.0.2.1", 444), "", "a node's address"},
		{`{"workload": "ledger", "namespace": "billing", "port": 80}`, link.Denial{Name: "ledger.billing.zero.internal"}, "",
			"in its from"},
	} {
		name := fmt.Sprint("caller", i)
		c.deploy(workload{name: name, pod: `"connects": [` + test.has + `]`})
		status := node.network()
		test.refused.Count = 1
		for _, p := range node.await(i + 1) {
			if p.Workload == name {
				status.Denials = map[string][]link.Denial{p.Pod: {test.refused}}
			}
		}
		node.send(link.Report{Network: status})
		node.settle()
		if got := c.get(name).Refused; len(got) != 1 || got[0].Connect != test.connect || !strings.Contains(got[0].Advice, test.advice) {
			t.Errorf("with %s, %+v gives %+v", test.has, test.refused, got)
		}
	}
}

func TestAPlanRefusesThePortsThatNodesKeep(t *testing.T) {
	c := newCluster(t)
	listen := func(port int, protocol string) workload {
		return workload{pod: fmt.Sprintf(`"listens": [{"name": "p", "port": 80, "protocol": %q, "public": {"port": %d}}]`, protocol, port)}
	}
	c.refused(failure(c.plan(listen(22, "tcp"))), api.Invalid, "pod.listens[0].public.port", "keeps the port 22/tcp")
	c.refused(failure(c.plan(listen(7445, "tcp"))), api.Invalid, "keeps the port 7445/tcp")
	c.refused(failure(c.plan(listen(51871, "udp"))), api.Invalid, "keeps the port 51871/udp")
	c.deploy(listen(22, "udp"))
}
