package control_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/grants"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// pagedList is a list whose rows have a name each.
type pagedList struct {
	path, field, idField string
	add                  func(name string)
	// remove is nil for a history. It is given what the row has in idField.
	remove func(id string)
}

func (c *cluster) page(list pagedList, limit, page string) (ids []string, next string) {
	c.Helper()
	answer := must.Get(client.Send[map[string]jsontext.Value](c.ctx, c.client, api.Endpoint{Method: http.MethodGet, Path: list.path},
		client.At().With("limit", limit).With("page", page), nil))
	var rows []map[string]jsontext.Value
	c.check(json.Unmarshal(answer[list.field], &rows))
	for _, row := range rows {
		ids = append(ids, strings.Trim(string(row[list.idField]), `"`))
	}
	return ids, strings.Trim(string(answer["next_page"]), `"`)
}

// pagesFrom reads a list to its end, two rows at a time.
func (c *cluster) pagesFrom(list pagedList, page string) (ids []string) {
	for {
		some, next := c.page(list, "2", page)
		ids, page = append(ids, some...), next
		if next == "" {
			equal(c, "the last page has one or two rows", len(some) == 1 || len(some) == 2, true)
			return ids
		}
		equal(c, "the rows of a page", len(some), 2)
	}
}

// pagedLists gives a way to add to and remove from each, by the name of its route.
func (c *cluster) pagedLists() map[string]pagedList {
	node := c.addNode("a")
	volumes := []link.VolumeStatus{node.runDatabase()}
	c.deploy(workload{pod: `"listens": [{"name": "http", "port": 80}]`, settings: `"replicas": 0`})
	caller := api.GrantParty{Cluster: grants.Identity(must.Get(auth.OpenVault(auth.NewKey()))), Namespace: "default", Workload: "caller"}
	const space = "/v1/namespaces/default"
	removeAt := func(path string) func(string) {
		return func(id string) {
			status, body := c.raw(http.MethodDelete, path+id, c.config.Token, "")
			equal(c, body, status/100, 2)
		}
	}
	return map[string]pagedList{
		api.ListNamespaces.Name: {"/v1/namespaces", "namespaces", "name", func(name string) {
			must.Get(client.Call(c.ctx, c.client, api.CreateNamespace, client.At(), api.NewNamespace{Name: name}))
		}, removeAt("/v1/namespaces/")},
		api.ListTokens.Name: {"/v1/tokens", "tokens", "name", func(name string) {
			must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: name}))
		}, removeAt("/v1/tokens/")},
		api.ListImages.Name: {"/v1/images", "images", "name", func(name string) { c.push(name+":1", "first") },
			removeAt("/v1/images?name=")},
		api.ListNamespaceImages.Name: {space + "/images", "images", "name", func(name string) {
			must.Get(c.pushTo("default", name+":2", "second"))
		}, removeAt(space + "/images?name=")},
		api.ListNodes.Name: {"/v1/nodes", "nodes", "name", func(name string) {
			must.Get(c.join(c.joinToken().Secret, name, newKey()))
		}, c.forget},
		api.ListSecrets.Name: {space + "/secrets", "secrets", "name", func(name string) { c.setSecret(name, "x") },
			removeAt(space + "/secrets/")},
		api.ListWorkloads.Name: {space + "/workloads", "workloads", "name", func(name string) {
			c.deploy(workload{name: name, settings: `"replicas": 0`})
		}, c.remove},
		api.ListCertificates.Name: {"/v1/certificates", "certificates", "host", func(name string) {
			served := site("site-"+name, auto, name+".localhost")
			served.settings = `"replicas": 0`
			c.deploy(served)
		}, func(host string) { c.remove("site-" + strings.TrimSuffix(host, ".localhost")) }},
		api.ListUnits.Name: {space + "/workloads/web/units", "units", "key", c.addStopped, removeAt(space + "/workloads/web/units/")},
		api.ListGrants.Name: {space + "/grants", "grants", "name", func(name string) {
			must.Get(client.Call(c.ctx, c.client, api.CreateGrant, in(),
				api.NewGrant{Name: name, Workload: "web", Port: "http", To: caller, Addresses: []string{"192.0.2.1:7445"}}))
		}, removeAt(space + "/grants/")},
		api.ListVolumes.Name: {space + "/volumes", "volumes", "name", func(name string) {
			_, volume := node.importVolume("db."+name+".data", volumes...)
			volumes = append(volumes, volume)
		}, func(name string) {
			must.Get(client.Get(c.ctx, c.client, api.DeleteVolume, in(name).With("confirm", name)))
			volumes = slices.DeleteFunc(volumes, func(v link.VolumeStatus) bool { return v.Name == name })
			node.finish(node.dueOperation(name), volumes...)
		}},
		api.ListRevisions.Name: {space + "/workloads/history/revisions", "revisions", "revision", func(name string) {
			c.deploy(workload{name: "history", container: `"args": ["` + name + `"]`, settings: `"replicas": 0`})
		}, nil},
		api.ListOperations.Name: {space + "/volumes/db.0.data/operations", "operations", "number", func(name string) {
			must.Get(client.Call(c.ctx, c.client, api.SnapshotVolume, in("db.0.data"), api.NewSnapshot{Name: name}))
			node.finish(node.dueOperation("db.0.data"), volumes...)
		}, nil},
	}
}

// pagedProblems is for a cluster with no node, where each workload has one.
func (c *cluster) pagedProblems() pagedList {
	var codes []api.ProblemCode
	return pagedList{"/v1/problems", "problems", "name", func(name string) {
		c.deploy(workload{name: name})
		codes = append(codes, api.ProblemUnitUnplaced)
		c.awaitProblems(codes...)
	}, func(name string) {
		c.remove(name)
		codes = codes[1:]
		c.awaitProblems(codes...)
	}}
}

func TestEveryListIsPagedWhileRowsComeAndGo(t *testing.T) {
	c := newCluster(t)
	lists := c.pagedLists()
	bare := newCluster(t) // the other lists' rows would add problems of their own
	lists[api.ListProblems.Name] = bare.pagedProblems()
	for _, endpoint := range api.Endpoints {
		list, covered := lists[endpoint.Name]
		paged := slices.ContainsFunc(endpoint.Query, func(p api.Parameter) bool { return p.Name == "page" })
		equal(t, "the test of the pages of "+endpoint.Name, covered, paged)
		if endpoint.Name == api.ListProblems.Name {
			bare.checkPages(list)
		} else if paged {
			t.Log(endpoint.Name)
			c.checkPages(list)
		}
	}
}

func (c *cluster) checkPages(list pagedList) {
	for i := range 11 { // past 9, where the orders of numbers and of texts part
		list.add(fmt.Sprint("row-", i))
	}
	whole, next := c.page(list, "", "")
	equal(c, "the next page of a whole list", next, "")
	equal(c, "the whole list has every row", len(whole) >= 11, true)
	equal(c, "the pages", fmt.Sprint(c.pagesFrom(list, "")), fmt.Sprint(whole))
	_, next = c.page(list, strconv.Itoa(len(whole)), "")
	equal(c, "the next page of a list that just fits", next, "")
	for _, query := range []string{"limit=0", "limit=10001", "limit=few", "page=*"} {
		status, _ := c.raw(http.MethodGet, list.path+"?"+query, c.config.Token, "")
		equal(c, query, status, http.StatusBadRequest)
	}

	// The last row that was read goes, and so does the one at which the next page was to start.
	read, next := c.page(list, "5", "")
	unread := whole[5:]
	if list.remove != nil {
		list.remove(read[4])
		list.remove(unread[0])
		unread = unread[1:]
	}
	list.add("aaa")
	list.add("zzz")
	now, _ := c.page(list, "", "")
	rest := c.pagesFrom(list, next)
	equal(c, "the rest", fmt.Sprint(rest), fmt.Sprint(now[slices.Index(now, unread[0]):]))
	stayed := slices.DeleteFunc(rest, func(id string) bool { return !slices.Contains(whole, id) })
	equal(c, "the rows that were there throughout", fmt.Sprint(stayed), fmt.Sprint(unread))
}
