package control_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func serves(name, members string) workload {
	return workload{name: name, pod: public(`"http": {` + members + `}`)}
}

func servesPlain(name, host string) workload {
	return serves(name, fmt.Sprintf(`"hosts": [%q], "tls": "none"`, host))
}

func TestAHostNameBelongsToOneNamespaceAndAPathToOneWorkload(t *testing.T) {
	c := newCluster(t)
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

func TestASetIsCheckedForHostNamesAsAWholeAndMayMoveThem(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	clashes := func(message string, workloads ...workload) {
		t.Helper()
		c.refused(failure(c.planSet("", workloads...)), api.Invalid, message)
	}
	clashes("specs[0] serves a.test/; choose another", servesPlain("one", "a.test"), servesPlain("two", "a.test"))
	clashes("specs[0] serves a.test with another tls", servesPlain("one", "a.test"), serves("two", `"hosts": ["a.test"], "path": "/x"`))
	clashes("specs[1] has one of them as a public port", servesPlain("one", "a.test"), published("two", 443))
	served := func(want string) {
		t.Helper()
		var got []string
		for _, name := range strings.Fields(c.workloadNames()) {
			for _, url := range must.Get(client.Get(c.ctx, c.client, api.GetWorkload, in(name))).URLs {
				got = append(got, name+"="+url)
			}
		}
		equal(t, "the URLs", strings.Join(got, " "), want)
	}
	c.deploySet("", servesPlain("one", "a.test"), servesPlain("two", "b.test"))
	c.deploySet("", servesPlain("one", "b.test"), servesPlain("two", "a.test"))
	served("one=http://b.test two=http://a.test")

	t.Log("what is pruned leaves its names at once, though its pods have yet to stop")
	node.await(2)
	node.disconnect()
	clashes("the workload one serves b.test/", servesPlain("three", "b.test"), servesPlain("two", "a.test"))
	c.deploySet("default", servesPlain("three", "b.test"), servesPlain("two", "a.test"))
	served("three=http://b.test two=http://a.test")
	c.deploySet("default", published("two", 80))
	served("")
	c.deploySet("", published("two", 8080), servesPlain("four", "b.test"))
	served("four=http://b.test")
}

func TestAWorkloadSaysWhichNodesDoNotServeItsHostNames(t *testing.T) {
	c := newCluster(t)
	c.addNode("old")
	node := c.addNode("new")
	c.deploy(servesPlain("web", "a.test"))
	shows := func(state api.WorkloadState, reason string) {
		t.Helper()
		for after := ""; ; {
			w := must.Get(client.Get(c.ctx, c.client, api.GetWorkload, in("web").With("after", after)))
			if w.Status.State == state && strings.HasSuffix(w.Status.Reason, reason) {
				return
			}
			if w.Version == after {
				t.Fatalf("the status stays %+v", w.Status)
			}
			after = w.Version
		}
	}
	const tooOld = "its agent is too old; run `zero upgrade` there"
	shows(api.WorkloadStalled, tooOld+"; nor on 1 more, as `zero node list` shows")
	equal(t, "the warnings", fmt.Sprint(must.Get(client.Get(c.ctx, c.client, api.GetNode, client.At("old"))).Host.Warnings),
		"[host names are not served: "+tooOld+"]")

	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	report := func(status link.IngressStatus) { node.send(link.Report{Network: &link.NetworkStatus{Ingress: status}}) }
	report(link.IngressStatus{Idle: true})
	shows(api.WorkloadProgressing, "waiting for the node new to serve its host names")
	report(link.IngressStatus{HTTPS: link.ClosedPort{Reason: "it is taken"}})
	shows(api.WorkloadReady, "its host names are not served on the node old: "+tooOld)
	report(link.IngressStatus{HTTP: link.ClosedPort{Reason: "it is taken"}})
	shows(api.WorkloadStalled, "on the node new: it is taken; nor on 1 more, as `zero node list` shows")
}
