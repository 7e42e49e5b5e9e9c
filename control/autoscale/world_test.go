package autoscale_test

import (
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/feed"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

// world is a cluster of two nodes. The workload web runs on a, and its traffic enters at b.
type world struct {
	*testing.T
	*memcontrol.Control
	feed *feed.Feed
	// service and endpoints are what b has been told of web.
	service   link.Service
	endpoints map[string]*link.Endpoint
	// busy holds the keys of the units that say so.
	busy map[string]bool
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, Control: memcontrol.New(t, engine.Config{}), busy: map[string]bool{}}
	for _, node := range []string{"a", "b"} {
		must.Do(t, w.Join(node, map[string]string{"name": node}))
		w.connect(node, new(link.Demands))
	}
	return w
}

func (w *world) connect(node string, demands *link.Demands) {
	session := must.Get(w.BeginSession(node))
	report := link.Report{Host: &api.Host{Architecture: "amd64", MemoryMiB: 8192, MaxPods: 30}, Demands: demands}
	for _, u := range w.View().UnitsOn(node) {
		report.Pods = append(report.Pods, w.nextStatus(u))
	}
	must.Do(w, w.Report(node, report))
	if node == "b" {
		w.feed, w.endpoints = w.Feeds.Open(node, session, nil), map[string]*link.Endpoint{}
	}
}

// webSpec has pods that never become ready if the version is "broken".
func webSpec(settings spec.Settings, version string) spec.Spec {
	settings.Nodes = map[string]string{"name": "a"}
	return spec.Spec{Name: "web", Settings: settings, Pod: spec.Pod{
		Containers: []spec.Container{{Name: "main", Image: memcontrol.Image, Args: []string{version}}},
		Listens:    []spec.Listen{{Name: "http", Port: 80, Public: &spec.Public{Port: 8080}}},
	}}
}

func (w *world) apply(wanted spec.Spec) api.Plan {
	w.Helper()
	planned, err := w.Apply(wanted)
	must.Do(w, err)
	return planned
}

func (w *world) web() *state.Workload { return state.Workloads.Get(w.View(), "default/web") }

func (w *world) status() api.Status { return status.Workload(w.View(), w.web()) }

func (w *world) nextStatus(u *state.Unit) link.PodStatus {
	next := link.PodStatus{Pod: u.Pod.ID, Phase: link.Stopped, Revision: u.Pod.Revision}
	if u.Pod.Stop == "" || w.busy[u.Key] {
		broken := u.Content().Pod.Containers[0].Args[0] == "broken"
		next.Phase, next.Ready, next.Stuck, next.Lifecycle.Busy = link.Running, !broken, broken, w.busy[u.Key]
		address := u.Node.Subnet.Addr().As4()
		address[3] = byte(2 + u.Order)
		next.Address = netip.AddrFrom4(address)
	}
	return next
}

// runPods has a's pods do as they are told.
func (w *world) runPods() {
	for range 2 {
		var report link.Report
		for _, u := range w.View().UnitsOn("a") {
			report.Pods = append(report.Pods, w.nextStatus(u))
		}
		must.Do(w, w.Report("a", report))
	}
}

// demand is b's report, which control is given a moment to act on.
func (w *world) demand(d link.Demand) {
	must.Do(w, w.Report("b", link.Report{Demands: &link.Demands{Workloads: map[string]link.Demand{w.web().ID: d}}}))
	if !d.Waits() {
		w.Advance(100 * time.Millisecond)
	}
}

func inFlight(requests float64) link.Demand { return link.Demand{Active: true, Requests: requests} }

// told brings service and endpoints up to date, and counts the balanced units.
func (w *world) told() (balanced int) {
	if news, _ := w.feed.Take(); news.Network != nil {
		if service := news.Network.Services[w.web().ID]; service != nil {
			w.service = *service
		}
		maps.Copy(w.endpoints, news.Network.Endpoints[w.web().ID])
	}
	for _, endpoint := range w.endpoints {
		if endpoint != nil && endpoint.Balanced {
			balanced++
		}
	}
	return balanced
}

// expect checks how many pods are meant to run, and a part of the reason.
func (w *world) expect(pods int, reason string) {
	w.Helper()
	wanted := 0
	for _, u := range w.View().UnitsOf(w.web()) {
		if u.Pod.Wanted() {
			wanted++
		}
	}
	if got := w.status().Scaling; wanted != pods || !strings.Contains(got, reason) {
		w.Fatalf("web has %d pods, since %q; want %d, since %q", wanted, got, pods, reason)
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.Helper()
		w.Fatalf(format, args...)
	}
}

func sleeping() spec.Settings {
	return spec.Settings{Autoscale: &spec.Autoscale{Max: 10, Requests: 10, IdleSeconds: 30}}
}

// fallAsleep lets web's pods become ready, idle and stop.
func (w *world) fallAsleep() {
	w.Helper()
	w.runPods()
	w.demand(link.Demand{})
	w.Advance(33 * time.Second)
	w.runPods()
	w.expect(0, "asleep")
}
