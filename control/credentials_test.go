package control_test

import (
	"fmt"
	"io"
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

// as is the same cluster, called with another client.
func (c *cluster) as(caller *client.Client) *cluster {
	other := *c
	other.client = caller
	return &other
}

func (c *cluster) newToken(token api.NewToken) api.Token {
	return must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), token))
}

func (p pod) token(expiry time.Time) string {
	return link.PodToken{Node: "a", Pod: p.Pod, ExpiresAt: expiry}.Sign(p.Lifecycle.Principal.Key)
}

func TestEveryRouteRefusesEveryCredentialThatIsNotForIt(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	expired := c.newToken(api.NewToken{Name: "expired", TTLSeconds: 1})
	c.deploy(workload{name: "other", pod: `"principal": {"workloads": ["other"]}`})
	otherPod := node.await(1)[0]
	c.deploy(workload{pod: `"principal": {"workloads": ["web"]}`})
	pods := node.await(2)
	own := pods[slices.IndexFunc(pods, func(p pod) bool { return p.Workload == "web" })]
	c.await("web", api.WorkloadReady)
	c.await("other", api.WorkloadReady)
	later := time.Now().Add(time.Hour)

	// Each of these lists the routes that take it.
	credentials := map[string]struct {
		caller  *cluster
		token   string
		refusal int
		opens   []string
	}{
		"no token":              {c, "", 401, nil},
		"an expired token":      {c, expired.Token, 401, nil},
		"a join token":          {c, c.joinToken().Secret, 401, nil},
		"a node's certificate":  {c.as(node.client), "", 401, nil},
		"a pod's expired token": {c, own.token(time.Now()), 401, nil},
		"a token signed by another": {c, link.PodToken{Node: "a", Pod: own.Pod, ExpiresAt: later}.Sign(otherPod.Lifecycle.Principal.Key),
			401, nil},
		"another workload's pod":       {c, otherPod.token(later), 403, nil},
		"another workload's principal": {c, c.newToken(api.NewToken{Name: "other", Principal: "default/other"}).Token, 403, nil},
		"a token for metrics": {c, c.newToken(api.NewToken{Name: "metrics", Metrics: true}).Token, 403,
			[]string{"getMetrics", "getNodeMetrics", "listMetricTargets"}},
		"the workload's own pod": {c, own.token(later), 403, []string{
			"listUnits", "getUnit", "createUnit", "updateUnit", "deleteUnit", "startUnit", "stopUnit", "releaseUnit", "allocate",
			"listEvents",
		}},
	}
	time.Sleep(time.Until(expired.ExpiresAt))
	changes := func() int {
		return must.Get(client.Get(c.ctx, c.client, api.ListAudit, client.At())).Entries[0].Sequence
	}
	before := changes()
	fill := strings.NewReplacer("{namespace}", "default", "{name}", "web", "{key}", own.UnitKey)
	for _, endpoint := range api.Endpoints {
		if slices.Contains([]string{"getSpecSchema", "getOpenAPI", "getContractSchema"}, endpoint.Name) {
			continue
		}
		// The query is refused after the credential is taken, so that a route which is open does nothing.
		path := pathParameter.ReplaceAllString(fill.Replace(endpoint.Path), "1")
		for name, credential := range credentials {
			want, query := credential.refusal, ""
			if slices.Contains(credential.opens, endpoint.Name) || endpoint.Name == api.WhoAmI.Name && want == http.StatusForbidden {
				want, query = http.StatusBadRequest, "?nothing"
			}
			if status, body := credential.caller.raw(endpoint.Method, path+query, credential.token, ""); status != want {
				t.Errorf("%s with %s: got %d %s, want %d", endpoint.Name, name, status, body, want)
			}
		}
	}

	digest := own.revision.Pod.Containers[0].Resolved.Digest
	for _, route := range []string{
		"POST " + link.RenewPath, "POST " + link.LeavePath, "DELETE " + link.LeavePath, "GET " + link.SessionPath,
		"GET " + link.CallPath + "1",
		"POST " + link.JoinPath, "POST " + link.KeyPath, "GET /v2/" + strings.TrimPrefix(digest, "sha256:") + "/manifests/" + digest,
	} {
		method, path, _ := strings.Cut(route, " ")
		for _, token := range []string{"", expired.Token, own.token(later), c.config.Token} {
			if status, body := c.raw(method, path, token, `{"secret": "`+token+`"}`); status != 401 && status != 403 {
				t.Errorf("%s with no node's certificate: got %d %s", route, status, body)
			}
		}
	}
	equal(t, "the last recorded change", changes(), before)
}

func (c *cluster) streamEvents(token string) *http.Response {
	request := must.Get(http.NewRequestWithContext(c.ctx, "GET", c.config.URL+"/v1/namespaces/default/workloads/web/units/events", nil))
	request.Header = http.Header{"Accept": {"text/event-stream"}, "Authorization": {"Bearer " + token}}
	return must.Get(c.client.HTTP().Do(request))
}

func TestNoWaitOutlastsItsToken(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{pod: `"principal": {"workloads": ["web"]}`, container: `"args": ["wait"]`})
	p := node.await(1)[0]
	node.settle()
	const web = "/v1/namespaces/default/workloads/web"
	// waits starts calls that each last two minutes, or half of one. Its result requires that each was refused.
	waits := func(token string) (refused func()) {
		now := must.Get(client.Get(c.ctx, c.client, api.ListUnits, in("web")))
		calls := [][3]string{
			{"GET", web + "/units?after=" + now.Version, ""},
			{"GET", fmt.Sprint(web, "/units/events?wait_seconds=120&after=", now.Sequence), ""},
			{"POST", strings.NewReplacer("{namespace}", "default", "{name}", "web").Replace(api.Allocate.Path), `{"wait_seconds": 120}`},
		}
		answers := make(chan int, len(calls))
		for _, call := range calls {
			go func() {
				status, _ := c.raw(call[0], call[1], token, call[2])
				answers <- status
			}()
		}
		stream := c.streamEvents(token)
		return func() {
			t.Helper()
			defer stream.Body.Close()
			for range calls {
				select {
				case status := <-answers:
					equal(t, "the status", status, http.StatusUnauthorized)
				case <-time.After(testTimeout):
					t.Fatal("a wait has outlasted its token")
				}
			}
			must.Get(io.ReadAll(stream.Body))
		}
	}
	brief, briefPod := waits(c.newToken(api.NewToken{Name: "brief", TTLSeconds: 1}).Token), waits(p.token(time.Now().Add(2*time.Second)))
	revoked := waits(c.newToken(api.NewToken{Name: "revoked"}).Token)
	brief()
	briefPod()
	must.Get(client.Get(c.ctx, c.client, api.RevokeToken, client.At("revoked")))
	revoked()

	ended := waits(p.token(time.Now().Add(time.Hour)))
	node.end(p, link.Failed, 1)
	ended()
}
