package control_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func (c *cluster) startWith(name, key, body string) (api.Unit, error) {
	return client.Send[api.Unit](c.ctx, c.client, api.StartUnit.Endpoint, in(name, key), strings.NewReader(body))
}

func TestAUnitGetsOnlyTheVariablesAndLimitsThatItsSpecAllows(t *testing.T) {
	c := newCluster(t)
	c.setSecret("key", "hidden")
	c.deploy(workload{name: "closed", settings: `"replicas": 0`})
	c.deploy(workload{
		container: `"env": {"APP_MODE": "safe", "APP_KEY": {"secret": "key"}, "LEVEL": "1"}`,
		pod:       `"per_unit": {"env": ["APP_*", "LEVEL"], "max_limits": {"memory_mib": 512}}`,
	})
	c.refused(failure(c.startWith("closed", "a", `{"env": {"LEVEL": "2"}}`)), api.Invalid, "pod.per_unit.env")
	c.refused(failure(c.startWith("closed", "a", `{"limits": {"memory_mib": 64}}`)), api.Invalid, "max_limits.memory_mib")
	for body, part := range map[string]string{
		`{"env": {"LD_PRELOAD": "x"}}`:    "pod.per_unit.env",
		`{"env": {"APP_MODE": "x"}}`:      "pod.per_unit.env",
		`{"env": {"APP_KEY": "x"}}`:       "secret",
		`{"env": {"APP_A=B": "x"}}`:       "hold =",
		`{"env": {"APP_A": "\u0000"}}`:    "NUL",
		`{"limits": {"memory_mib": 513}}`: "above 512",
		`{"limits": {"cpu": 0.5}}`:        "max_limits.cpu",
		`{"limits": {"log_mib": 1}}`:      "log_mib",
		`{"on_expiry": "delete"}`:         "ttl_seconds",
		`{"ttl_seconds": -1}`:             "ttl_seconds",
	} {
		c.refused(failure(c.startWith("web", "a", body)), api.Invalid, part)
	}
	c.refused(failure(c.startWith("web", "a", `{"env": {"APP_A": "`+strings.Repeat("x", 1<<15)+`"}}`)), api.TooLarge, "32 KiB")
	replica := c.units("web")[0].Key
	c.refused(failure(c.startWith("web", replica, `{"env": {"LEVEL": "2"}}`)), api.Invalid, "keyed")
	c.refused(failure(c.client.SetTTL(c.ctx, "default", "web", replica, 60)), api.Invalid, "keyed")

	node := c.addNode("a")
	node.disconnect()
	node.query = "?newest=2"
	node.connect()
	const allowed = `{"env": {"APP_USER": "alice", "LEVEL": "2"}, "limits": {"memory_mib": 512}, "ttl_seconds": 600}`
	started := must.Get(c.startWith("web", "a", allowed))
	equal(t, "shown", fmt.Sprint(started.Env, started.Limits.MemoryMiB, started.OnExpiry), "map[APP_USER:alice LEVEL:2] 512stop")
	equal(t, "listed", len(c.units("web")[1].Env), 0)
	node.await(2)
	must.Get(c.startWith("web", "a", allowed))
	c.refused(failure(c.startWith("web", "a", `{"env": {"LEVEL": "3"}}`)), api.Conflict, "stop it first")
}

func TestListsFilterByLabelAcrossPages(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{settings: `"replicas": 0`})
	for i := range 9 {
		labels := map[string]string{"team": []string{"red", "blue", "a=b"}[i%3]}
		if i > 2 {
			labels["trial"] = ""
		}
		must.Get(client.Call(c.ctx, c.client, api.CreateUnit, in("web"),
			api.NewUnit{Key: fmt.Sprint("u", i), Labels: labels, Stopped: true}))
	}
	for filter, want := range map[string]string{
		"team=red": "u0 u3 | u6", "team=red,trial": "u3 u6", "trial=": "u3 u4 | u5 u6 | u7 u8", "team=a=b": "u2 u5 | u8", "team=": "",
	} {
		var pages []string
		for next, more := "", true; more; more = next != "" {
			target := in("web").With("label", strings.Split(filter, ",")...).With("limit", "2").With("page", next)
			list := must.Get(client.Get(c.ctx, c.client, api.ListUnits, target))
			var keys []string
			for _, u := range list.Units {
				keys = append(keys, u.Key)
			}
			pages, next = append(pages, strings.Join(keys, " ")), list.NextPage
		}
		equal(t, filter, strings.Join(pages, " | "), want)
	}
	c.refused(failure(client.Get(c.ctx, c.client, api.ListUnits, in("web").With("label", "=red"))), api.Invalid, "label")

	c.addNode("a", "zone", "north")
	c.addNode("b", "zone", "south")
	nodes := must.Get(client.Get(c.ctx, c.client, api.ListNodes, client.At().WithLabels(map[string]string{"zone": "south"}))).Nodes
	equal(t, "nodes", fmt.Sprint(len(nodes), nodes[0].Name), "1b")
}
