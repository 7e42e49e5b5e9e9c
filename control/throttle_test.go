package control_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func newThrottledCluster(t *testing.T, rate, connections int) (_ *cluster, token string) {
	c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir()}
	c.settings.TokenLimits = throttle.Limits{Rate: rate, Connections: connections, Turns: [...]int{1, 1, 1}}
	c.start()
	return c, must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "busy"})).Token
}

// getOnce makes one attempt, as a program with no client of Zero's does.
func (c *cluster) getOnce(token, path, accept string) *http.Response {
	request := must.Get(http.NewRequestWithContext(c.ctx, http.MethodGet, c.client.URL()+path, nil))
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Accept": {accept}}
	return must.Get(c.client.HTTP().Do(request))
}

// exhaust asks until the token is refused, and gives the refusal.
func (c *cluster) exhaust(token string) string {
	for range 10_000 {
		response := c.getOnce(token, "/v1/nodes", "*/*")
		body := must.Get(io.ReadAll(response.Body))
		response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return response.Status + " after " + response.Header.Get("Retry-After") + string(body)
		}
	}
	return "never refused"
}

func TestATokenPastItsRateIsRefusedAloneAndTheClientWaits(t *testing.T) {
	c, token := newThrottledCluster(t, 2, 100)
	busy := c.withToken(token)
	contains(t, c.exhaust(token), "429", "after 1", "rate_limited", "2 requests a second")
	other := c.getOnce(c.config.Token, "/v1/nodes", "*/*")
	other.Body.Close()
	equal(t, "another token", other.StatusCode, http.StatusOK)

	c.exhaust(token)
	must.Get(client.Call(c.ctx, busy, api.CreateNamespace, client.At(), api.NewNamespace{Name: "made-once"}))

	var archive bytes.Buffer
	c.check(must.Get(image.Build(image.Image{
		Name: "web:1", Architecture: "amd64", Layers: []image.Layer{{"/serve": {Text: strings.Repeat("x", 1<<20)}}},
	})).Write(&archive, image.OCI))
	c.exhaust(token)
	must.Get(client.Send[api.Images](c.ctx, busy, api.PushImage.Endpoint, client.At(), io.MultiReader(&archive))) // it reads only once
}

func TestATokenHasOnlySoManyStreamsAndTheyHoldUpNoWork(t *testing.T) {
	c, token := newThrottledCluster(t, 10_000, 3)
	c.push("web:1", "first")
	open := func() *http.Response { return c.getOnce(token, "/v1/changes", "text/event-stream") }
	first, second := open(), open()
	defer second.Body.Close()

	// These share the one turn at each kind of work.
	var calls sync.WaitGroup
	large := workload{container: `"args": ["` + strings.Repeat("x", 50_000) + `"]`}
	for _, name := range []string{"a", "b", "c"} {
		large.name = name
		text := large.String()
		calls.Go(func() {
			planned, err := c.planText(name, text)
			if err == nil {
				_, err = c.apply(planned)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()

	third := open()
	defer third.Body.Close()
	equal(t, "the last stream", third.StatusCode, http.StatusOK)
	contains(t, c.exhaust(token), "429", "rate_limited", "3 connections")
	first.Body.Close()
	must.Get(client.Get(c.ctx, c.withToken(token), api.ListNodes, client.At()))
}
