package control_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

func (c *cluster) allocate(key string, request api.NewAllocation) (api.Allocation, error) {
	return client.Call(c.ctx, c.client, api.Allocate, in("web").WithHeader(api.IdempotencyHeader, key), request)
}

func (c *cluster) events(after string) (api.Events, error) {
	page, err := client.Get(c.ctx, c.client, api.ListEvents, in("web").With("after", after))
	for _, event := range page.Events {
		c.check(unit.Validate(unit.Version, "event", must.Get(json.Marshal(event))))
	}
	return page, err
}

func (c *cluster) restartWith(config control.Config) {
	c.stop()
	c.settings = config
	c.start()
}

func (c *cluster) addStopped(key string) {
	must.Get(client.Call(c.ctx, c.client, api.CreateUnit, in("web"), api.NewUnit{Key: key, Stopped: true}))
}

// answerClaims has the node take or refuse each claim, or with no rule, leave it unanswered.
func (p *pod) answerClaims(take func(*pod) bool) {
	if claim := p.Lifecycle.Claim; claim != nil && take != nil && claim.Generation > p.lifecycle.Answered {
		p.lifecycle.Answered = claim.Generation
		if take(p) {
			p.lifecycle.Taken = claim.Generation
		} else {
			p.lifecycle.Busy = true
		}
	}
	p.status.Lifecycle = p.lifecycle
}

func (a *agent) takeClaims(take func(*pod) bool) *agent {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.take = take
	return a
}

func always(*pod) bool { return true }

func TestSelectorsAndAnEmptyPool(t *testing.T) {
	c := newCluster(t)
	c.addNode("a", "region", "eu", "zone", "eu-1").takeClaims(always)
	c.addNode("b").takeClaims(always)
	c.deploy(workload{settings: `"pool": {"ready": 4, "max": 4}`})
	c.await("web", api.WorkloadReady)
	must.Get(client.Call(c.ctx, c.client, api.StartUnit, in("web", "keyed"), api.UnitStart{WaitSeconds: 30}))
	onB := c.units("web")[3]
	must.Get(client.Call(c.ctx, c.client, api.UpdateUnit, in("web", onB.Key), api.UnitChange{Labels: api.LabelChanges{"map": new("dust")}}))
	for _, value := range []string{`{}`, `""`, `null`} {
		shown := must.Get(client.Call(c.ctx, c.client, api.UpdateUnit, in("web", "keyed"), api.UnitChange{UserData: jsontext.Value(value)}))
		equal(t, "user data", string(shown.UserData), value)
	}
	choose := func(selector api.Selector) (api.Allocation, error) {
		return c.allocate("", api.NewAllocation{Selector: selector})
	}

	for _, selector := range []api.Selector{{Revision: 2}, {Zone: "eu-2"}, {Region: "eu", Labels: map[string]string{"map": "dust"}}} {
		c.refused(failure(choose(selector)), api.Exhausted, "none of the free ones matches")
	}
	equal(t, "by label", must.Get(choose(api.Selector{Region: "local", Labels: map[string]string{"map": "dust"}})).Unit.Key, onB.Key)
	equal(t, "by zone", must.Get(choose(api.Selector{Zone: "eu-1", Revision: 1})).Unit.Node, "a")
	equal(t, "by region", must.Get(choose(api.Selector{Region: "eu"})).Unit.Node, "a")
	equal(t, "keyed", must.Get(choose(api.Selector{})).Unit.Keyed, false)

	request := must.Get(http.NewRequest("POST", c.config.URL+"/v1/namespaces/default/workloads/web/allocations", nil))
	request.Header.Set("Authorization", "Bearer "+c.config.Token)
	response := must.Get(c.client.HTTP().Do(request))
	defer response.Body.Close()
	equal(t, "an empty pool", fmt.Sprint(response.StatusCode, " ", response.Header.Get("Retry-After")), "429 1")
	contains(t, string(must.Get(io.ReadAll(response.Body))), "at its max of 4")
	c.refused(failure(c.allocate("", api.NewAllocation{WaitSeconds: 1})), api.Exhausted)
	c.refused(failure(c.allocate("",
		api.NewAllocation{UserData: jsontext.Value(strconv.Quote(strings.Repeat("x", api.MaxUserDataBytes)))})), api.TooLarge, "user_data")

	waited := make(chan api.Allocation)
	go func() { waited <- must.Get(c.allocate("", api.NewAllocation{WaitSeconds: 60})) }()
	c.refused(failure(client.Call(c.ctx, c.client, api.ReleaseUnit, in("web", onB.Key), api.UnitRelease{Generation: 2})), api.Conflict)
	must.Get(client.Call(c.ctx, c.client, api.ReleaseUnit, in("web", onB.Key), api.UnitRelease{Generation: 1}))
	if got := <-waited; got.Unit.Pod == onB.Pod {
		t.Fatalf("a pod that the API released was allocated again: %+v", got)
	}
}

func TestAKeyGivesOneAllocationThroughRestartsAndAfterItsEnd(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a").takeClaims(always)
	c.deploy(workload{settings: `"pool": {"ready": 2, "max": 2}`})
	c.await("web", api.WorkloadReady)
	first := must.Get(c.allocate("k", api.NewAllocation{}))
	c.refused(failure(c.allocate("k", api.NewAllocation{TTLSeconds: 5})), api.Conflict, "another request")
	restart := func() {
		node.disconnect()
		c.restartWith(control.Config{})
		c.refused(failure(c.allocate("", api.NewAllocation{})), api.Unavailable, "reconnecting")
		node.connect()
	}
	restart()
	equal(t, "after a restart", must.Get(c.allocate("k", api.NewAllocation{WaitSeconds: 1})).Allocation, first.Allocation)
	must.Get(client.Call(c.ctx, c.client, api.ReleaseUnit, in("web", first.Unit.Key), api.UnitRelease{}))
	restart()
	again := must.Get(c.allocate("k", api.NewAllocation{}))
	equal(t, "after its end", fmt.Sprint(again.ID, again.Ended, again.Unit.Key), fmt.Sprint(first.ID, "api", first.Unit.Key))
}

func TestARefusedOrUnansweredClaimTriesAnotherUnit(t *testing.T) {
	c := newCluster(t)
	c.addNode("a")
	offers := 0
	c.addNode("b").takeClaims(func(*pod) bool { offers++; return offers > 1 })
	c.deploy(workload{settings: `"pool": {"ready": 4, "max": 4}`})
	c.await("web", api.WorkloadReady)
	for _, u := range c.units("web") { // a new label puts those of b behind those of a
		if u.Node == "b" {
			relabel := must.Get(api.Decode[api.UnitChange]([]byte(`{"labels": {"turn": "last"}}`)))
			must.Get(client.Call(c.ctx, c.client, api.UpdateUnit, in("web", u.Key), relabel))
		}
	}
	held := must.Get(c.allocate("k", api.NewAllocation{}))
	equal(t, "the node", held.Unit.Node, "b")
	equal(t, "the key", must.Get(c.allocate("k", api.NewAllocation{})).ID, held.ID)
	var ends []string
	for _, event := range must.Get(c.events("")).Events {
		if event.Type == unit.EventReleased {
			ends = append(ends, event.Data.Reason)
		}
		if event.Data.Reason == "unanswered" {
			c.poll("web", func(api.Workload, error) bool {
				return !slices.ContainsFunc(c.units("web"), func(u api.Unit) bool { return u.ID == event.UnitID })
			})
		}
	}
	equal(t, "the claims before", fmt.Sprint(ends), "[unanswered refused]")
}

func TestEventsAreKeptWithinBoundsAndNeverSkip(t *testing.T) {
	c := newCluster(t)
	c.restartWith(control.Config{KeepEvents: 5})
	c.deploy(workload{settings: `"replicas": 0`})
	for i := range 8 {
		c.addStopped(fmt.Sprint("u", i))
	}
	c.refused(failure(client.Call(c.ctx, c.client, api.CreateUnit, in("web"), api.NewUnit{Key: "events"})), api.Invalid, "name of a route")
	c.restartWith(control.Config{KeepEvents: 5})
	c.refused(failure(c.events("2")), api.Gone, "up to 3")
	c.refused(failure(c.events("9")), api.Conflict)
	equal(t, "the oldest", must.Get(c.events("")).Events[0].Sequence, 4)
	equal(t, "a page", len(must.Get(client.Get(c.ctx, c.client, api.ListEvents,
		in("web").With("after", "3").With("limit", "2"))).Events), 2)
	equal(t, "the list's sequence", must.Get(client.Get(c.ctx, c.client, api.ListUnits, in("web"))).Sequence, 8)

	c.remove("web")
	equal(t, "the end of a deleted workload's log", must.Get(c.events("15")).Events[0].Type, unit.EventDeleted)
	c.refused(failure(c.events("16")), api.NotFound)
	c.restartWith(control.Config{})
	c.deploy(workload{settings: `"replicas": 0`})
	c.addStopped("again")
	equal(t, "in a workload of the same name", must.Get(c.events("16")).Events[0].UnitKey, "again")
}

func TestWebhooksAreSignedOrderedRetriedAndSuspended(t *testing.T) {
	const secret = "whsec_c2lnbiB3aXRoIHRoZXNlIHR3ZW50eS1vZGQgYnl0ZXM="
	var down atomic.Bool
	taken := make(chan int, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event unit.Event
		body, _ := io.ReadAll(r.Body)
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else if err := must.Get(standardwebhooks.NewWebhook(secret)).Verify(body, r.Header); err != nil ||
			unit.Validate(1, "event", body) != nil || json.Unmarshal(body, &event) != nil {
			t.Errorf("%s: %v", body, err)
		} else {
			taken <- event.Sequence
		}
	}))
	defer receiver.Close()
	c := newCluster(t)
	hooked := workload{settings: fmt.Sprintf(`"replicas": 0, "webhooks": [{"url": %q, "secret": "hook"}]`, receiver.URL)}
	c.refused(failure(c.plan(hooked)), api.Invalid, "--allow-webhooks-to 127.0.0.1/32", "settings.webhooks[0].secret")
	allowed := control.Config{KeepEvents: 5, WebhookTargets: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}
	c.restartWith(allowed)
	c.setSecret("hook", secret+"\n")
	c.deploy(hooked)
	c.refused(c.deleteSecret("hook", ""), api.Conflict, "webhook")
	added := 0
	add := func(count int) {
		for range count {
			added++
			c.addStopped(fmt.Sprint("u", added))
		}
	}
	status := func(met func(api.WebhookStatus) bool) api.WebhookStatus {
		return c.poll("web", func(w api.Workload, err error) bool { return err == nil && met(w.Webhooks[0]) }).Webhooks[0]
	}
	expect := func(first, last int) {
		t.Helper()
		for sequence := first; sequence <= last; sequence++ {
			equal(t, "the next delivery", <-taken, sequence)
		}
	}
	failing := func(s api.WebhookStatus) bool { return s.Reason != "" }

	down.Store(true)
	add(3)
	contains(t, status(failing).Reason, "event 1 with 502")
	down.Store(false)
	expect(1, 3)
	status(func(s api.WebhookStatus) bool { return s.Behind == 0 && s.Reason == "" })

	// The address is checked at each connection, not only in the plan.
	c.restartWith(control.Config{KeepEvents: 5})
	add(1)
	contains(t, status(failing).Reason, "not a public address")
	add(6)
	c.restartWith(allowed)
	contains(t, status(func(s api.WebhookStatus) bool { return s.Suspended }).Reason, "events 4 to 5")
	contains(t, c.awaitProblems(api.ProblemWebhookSuspended)[0].Message, "`zero events web --resume-webhooks`")
	must.Get(client.Get(c.ctx, c.client, api.ResumeWebhooks, in("web")))
	expect(6, 10)
	c.awaitProblems()
	status(func(s api.WebhookStatus) bool { return s.Behind == 0 })

	c.restartWith(control.Config{WebhookTargets: allowed.WebhookTargets})
	c.remove("web")
	expect(11, 20)
}
