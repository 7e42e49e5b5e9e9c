package control_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// pathOf fills an endpoint's path in, for a name in a namespace.
func pathOf(endpoint api.Endpoint, namespace, name string) string {
	return strings.NewReplacer("{namespace}", namespace, "{name}", name, "{key}", "x", "{revision}", "1", "{number}", "1",
		"{snapshot}", "x", "{id}", "x", "{major}", "v1", "{file}", "event.schema.json").Replace(endpoint.Path)
}

var publicRoutes = []string{"getSpecSchema", "getOpenAPI", "getContractSchema"}

func TestEachKindOfTokenReachesExactlyItsRoutes(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{name: "lobby", pod: `"principal": {"workloads": ["web"]}`})
	p := node.await(1)[0]
	podToken := link.PodToken{Node: "a", Pod: p.Pod, ExpiresAt: time.Now().Add(time.Hour)}.Sign(p.Lifecycle.Principal.Key)
	issue := func(token api.NewToken) string {
		return must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), token)).Token
	}
	principal := issue(api.NewToken{Name: "outside", Principal: "default/lobby"})
	units := []string{
		"listUnits", "getUnit", "createUnit", "updateUnit", "deleteUnit", "startUnit", "stopUnit", "releaseUnit", "allocate", "listEvents",
	}
	var all []string
	for _, endpoint := range api.Endpoints {
		all = append(all, endpoint.Name)
	}
	const unknown, forbidden = http.StatusUnauthorized, http.StatusForbidden
	for _, caller := range []struct {
		who, token, namespace, name string
		reaches                     []string
		refusal                     int
	}{
		{"nobody", "", "default", "web", nil, unknown},
		{"a wrong token", "zero_wrong", "default", "web", nil, unknown},
		{"a join token", c.joinToken().Secret, "default", "web", nil, unknown},
		{"a token for metrics", issue(api.NewToken{Name: "metrics", Metrics: true}), "default", "web",
			[]string{api.GetMetrics.Name, api.GetNodeMetrics.Name, api.ListMetricTargets.Name}, forbidden},
		{"a principal", principal, "default", "web", units, forbidden},
		{"a principal at another workload", principal, "default", "lobby", nil, forbidden},
		{"a principal in another namespace", principal, "other", "web", nil, forbidden},
		{"a pod", podToken, "default", "web", units, forbidden},
		{"a pod at another workload", podToken, "default", "lobby", nil, forbidden},
		{"a pod in another namespace", podToken, "other", "web", nil, forbidden},
		{"a full token", issue(api.NewToken{Name: "full"}), "default", "web", all, 0},
	} {
		for _, endpoint := range api.Endpoints {
			status, body := c.raw(endpoint.Method, pathOf(endpoint, caller.namespace, caller.name), caller.token, "")
			right := status == caller.refusal && strings.HasPrefix(body, `{"error":{"code":`)
			if slices.Contains(publicRoutes, endpoint.Name) {
				right = status == http.StatusOK
			} else if slices.Contains(caller.reaches, endpoint.Name) ||
				endpoint.Name == api.WhoAmI.Name && caller.refusal == forbidden {
				unserved := status >= 400 && (strings.Contains(body, "such route") || strings.Contains(body, "route takes"))
				right = status != unknown && status != forbidden && status < 500 && !unserved
			}
			if !right {
				t.Errorf("%s, %s: %d %.200s", caller.who, endpoint.Name, status, body)
			}
		}
	}
	for _, endpoint := range api.Endpoints {
		if !slices.Contains(publicRoutes, endpoint.Name) {
			_, err := node.client.Open(c.ctx, api.Endpoint{Method: endpoint.Method, Path: pathOf(endpoint, "default", "web")},
				client.At(), nil)
			c.refused(err, api.Unauthorized)
		}
	}
}
