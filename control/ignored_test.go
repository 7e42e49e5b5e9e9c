package control_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestPreconditionsThatARouteDoesNotHonourAreRefused(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{settings: `"replicas": 0`})
	c.setSecret("web", "x")
	changes := len(must.Get(client.Get(c.ctx, c.client, api.ListAudit, client.At())).Entries)
	for _, endpoint := range api.Endpoints {
		headers := []string{"If-Unmodified-Since"}
		if endpoint.Name != api.UpdateUnit.Name {
			headers = append(headers, api.IfMatchHeader)
		}
		switch {
		case slices.Contains(publicRoutes, endpoint.Name):
			continue
		case endpoint.Name == api.Allocate.Name:
			headers = append(headers, "If-None-Match")
		case endpoint.Method != http.MethodGet:
			headers = append(headers, "If-None-Match", "If-Modified-Since", "If-Range", "Content-Range", api.IdempotencyHeader)
		}
		for _, header := range headers {
			status, body := c.raw(endpoint.Method, pathOf(endpoint, "default", "web"), c.config.Token, "", header, `"1"`)
			if status != http.StatusBadRequest || !strings.Contains(body, "does not honour "+header) {
				t.Fatalf("%s with %s: %d %.200s", endpoint.Name, header, status, body)
			}
		}
	}
	equal(t, "recorded changes", len(must.Get(client.Get(c.ctx, c.client, api.ListAudit, client.At())).Entries), changes)
	status, _ := c.raw(http.MethodGet, "/v1/nodes", c.config.Token, "", "If-None-Match", `"1"`)
	equal(t, "a read that a cache makes", status, http.StatusOK)
}

func TestFieldsAndParametersThatWouldBeIgnoredAreRefused(t *testing.T) {
	c := newCluster(t)
	c.addNode("a").takeClaims(always)
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
	c.setSecret("db", "x")
	const web, volume = "/v1/namespaces/default/workloads/web", "/v1/namespaces/default/volumes/db.0.data"
	held := web + "/units/" + must.Get(c.allocate("", api.NewAllocation{})).Unit.Key
	streamed := []string{"Accept", "text/event-stream"}
	for _, bad := range []struct {
		method, path, body, names string
		headers                   []string
	}{
		{"DELETE", "/v1/namespaces/default/secrets/db?version=1&version=2", "", "more than once", nil},
		{"POST", web + "/allocations", "", "more than once", []string{api.IdempotencyHeader, "a", api.IdempotencyHeader, "b"}},
		{"POST", volume + "/export", `{"snapshot": "old"}`, "snapshot", nil},
		{"POST", volume + "/export?snapshot=", "", "is empty", nil},
		{"POST", volume + "/import?confirm=db.0.data&node=", "", "is empty", nil},
		{"POST", "/v1/images?name=", "", "is empty", nil},
		{"POST", "/v1/backups", `{"final": true}`, "final", nil},
		{"GET", web + "/units/events", `{"after": 3}`, "after", nil},
		{"GET", held + "/exec?command=sh&container=", "", "is empty", nil},
		{"GET", held + "/exec?command=sh&rows=50", "", "without terminal", nil},
		{"POST", web + "/units", `{"key": "new", "adopt_volumes": true}`, "not stateful", nil},
		{"POST", held + "/start", `{"adopt_volumes": true}`, "not stateful", nil},
		{"POST", held + "/release", `{"generation": 0}`, "generation", nil},
		{"GET", "/v1/namespaces/default/workloads/other/units/events?limit=1", "", "on a stream", streamed},
		{"GET", "/v1/changes?after=old&wait_seconds=1", "", "on a stream", streamed},
	} {
		status, body := c.raw(bad.method, bad.path, c.config.Token, bad.body, bad.headers...)
		if status != http.StatusBadRequest || !strings.Contains(body, bad.names) {
			t.Errorf("%s %s %s: %d %.200q", bad.method, bad.path, bad.body, status, body)
		}
	}
	status, _ := c.raw(http.MethodPost, web+"/restart", c.config.Token, "{}")
	equal(t, "an empty object where a route takes no body", status, http.StatusAccepted)
}
