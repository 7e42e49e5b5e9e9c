package proxy

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/network/ingress"
)

func TestAProxyCanAddNoSeriesAndNoLog(t *testing.T) {
	m, proxy := NewManager(Config{}), &instance{}
	setRoutes := func(routes ...ingress.Route) {
		m.Apply(ingress.Change{Services: map[string]*ingress.Service{"id": {Namespace: "default", Name: "web", Routes: routes}}})
	}
	report := func(id, port string, count uint64) {
		counts := ingress.RouteCounts{WorkloadID: id, Port: port, Counts: ingress.Counts{Answers: [5]uint64{1: count}}}
		m.handle(proxy, Event{Counts: []ingress.RouteCounts{counts}, Counted: true, Access: &AccessBatch{WorkloadID: id, Dropped: count}})
	}
	requireTotal := func(want uint64) {
		t.Helper()
		got := m.Totals(t.Context())
		if len(got) != 1 || got[0].RouteName != (RouteName{"default", "web", "http"}) || got[0].Answers[1] != want {
			t.Fatalf("want %d answers, got %+v", want, got)
		}
	}
	setRoutes(ingress.Route{Port: "http"})
	requireTotal(0)
	report("id", "http", 2)
	report("id", "invented", 4)
	report("invented", "http", 8)
	requireTotal(2)
	if queued := m.access.take(); len(queued)+len(m.totals)+len(m.totals["id"]) != 2 {
		t.Errorf("the agent keeps %v and %v", queued, m.totals)
	}
	setRoutes(ingress.Route{Port: "http", AccessLog: true})
	report("id", "http", math.MaxUint64) // it would wrap the sum
	requireTotal(2 + maxIncrease)
	if dropped := m.access.take()["id"].Dropped; dropped != maxDropped {
		t.Errorf("%d lines are dropped", dropped)
	}
	setRoutes(ingress.Route{Port: "other"})
	setRoutes(ingress.Route{Port: "http"})
	requireTotal(0)
}

func TestALineReachesTheAgentAsTheProxyWroteIt(t *testing.T) {
	proxy, proxysEnd := greeted(t, listeners{})
	sent := ingress.Access{EndedAt: time.Unix(1, 0).UTC(), Client: netip.MustParseAddr("192.0.2.7"), Method: "GET", Host: "shop.test",
		Path: "/cart", Status: 200, Bytes: 5120, Microseconds: 3100}
	(&session{conn: proxysEnd}).send(Event{Access: &AccessBatch{Lines: []ingress.Access{sent}}})
	proxysEnd.Close()
	var got []ingress.Access
	proxy.read(func(event Event) { got = append(got, event.Access.Lines...) })
	if len(got) != 1 || got[0] != sent || !strings.HasSuffix(string(got[0].Line()), " bytes=5120 ms=3.1") {
		t.Errorf("the agent got %+v, want %+v", got, sent)
	}
}

func TestAFloodDropsOnlyItsOwnLinesAndCountsThem(t *testing.T) {
	const flood = 5000
	q, long := newAccessQueue(), ingress.Access{Path: strings.Repeat("x", 1<<16)}
	for range flood {
		q.addLine("flooded", long)
	}
	q.addLine("quiet", long)
	taken := q.take()
	if f := taken["flooded"]; f.Dropped == 0 || len(f.Lines)+int(f.Dropped) != flood || len(taken["quiet"].Lines) != 1 {
		t.Errorf("%d lines are kept and %d dropped, and the quiet workload has %d", len(f.Lines), f.Dropped, len(taken["quiet"].Lines))
	}
	for i := range 20 * flood {
		q.addLine(fmt.Sprint(i%100), long)
	}
	if q.bytes > maxQueuedBytes+4<<10 {
		t.Errorf("the queue has %d bytes", q.bytes)
	}
}
