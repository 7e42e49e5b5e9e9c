package control_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestAHostNameBelongsToOneNamespaceAndAPathToOneWorkload(t *testing.T) {
	c := newCluster(t)
	serves := func(name, members string) workload {
		return workload{name: name, pod: public(`"http": {` + members + `}`)}
	}
	shop := serves("shop", `"hosts": ["shop.example.com", "*.box.example.com", "localhost"]`)
	late := must.Get(c.plan(serves("late", `"hosts": ["localhost"]`)))
	c.deploy(shop)
	c.refused(failure(c.apply(late)), api.Invalid, "the workload shop serves localhost/")
	c.stop()
	c.start()
	c.deploy(shop)
	c.deploy(serves("api", `"hosts": ["shop.example.com"], "path": "/api/"`))
	c.deploy(serves("one", `"hosts": ["one.box.example.com"], "tls": "none"`))
	c.refused(failure(c.plan(serves("x", `"hosts": ["shop.example.com"], "path": "/api"`))), api.Invalid, "the workload api serves")
	c.refused(failure(c.plan(serves("x", `"hosts": ["shop.example.com"], "path": "/x", "tls": "none"`))), api.Invalid, "another tls")
	c.refused(failure(c.plan(workload{pod: public(`"port": 443`)})), api.Invalid, "nodes serve host names at this port")

	must.Get(client.Call(c.ctx, c.client, api.CreateNamespace, client.At(), api.NewNamespace{Name: "other"}))
	elsewhere := func(host string) error {
		text := serves("web", fmt.Sprintf(`"hosts": [%q], "path": "/x"`, host)).String()
		return failure(client.Send[api.Plan](c.ctx, c.client, api.PlanWorkload.Endpoint, client.At("other", "web"),
			strings.NewReader(text)))
	}
	for _, host := range []string{"shop.example.com", "*.example.com", "two.box.example.com"} {
		c.refused(elsewhere(host), api.Invalid, "another namespace serves")
	}
	c.check(elsewhere("box.example.com"))

	for _, name := range []string{"shop", "api", "one"} {
		c.remove(name)
	}
	c.deploy(workload{pod: public(`"port": 443`)})
	c.refused(failure(c.plan(shop)), api.Invalid, "the workload web of the namespace default has one of them")
}
