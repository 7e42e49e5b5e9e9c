package routing_test

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/routing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/internal/seeded"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

func TestMain(m *testing.M) { seeded.Main(m, 60, 60) }

// world is control with nodes that keep what they are told.
type world struct {
	rapid.TB
	*memcontrol.Control
	table *routing.Table
	nodes map[string]*node
}

type node struct {
	view  *routing.View
	woken bool
	told  link.Network
}

func newWorld(t rapid.TB, nodes ...string) *world {
	w := &world{TB: t, table: routing.NewTable(), nodes: map[string]*node{}}
	w.Control = memcontrol.New(t, engine.Config{Observers: []engine.Observer{follow(w.table)}})
	w.Must(func(tx *state.Tx) {
		must.Get(commands.CreateNamespace(tx, "x"))
		must.Get(commands.CreateNamespace(tx, "y"))
	})
	for _, name := range nodes {
		w.join(name)
	}
	return w
}

func follow(table *routing.Table) engine.Observer {
	return func(commit engine.Commit) (never time.Time) {
		table.Update(commit.View, commit.Changes, commit.Now)
		return never
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.Helper()
		w.Fatalf(format, args...)
	}
}

func (w *world) join(name string) {
	must.Do(w, w.Join(name, map[string]string{"name": name}))
	subnet := w.subnet(name)
	outside := netip.AddrFrom4([4]byte{172, 16, subnet.Addr().As4()[1], subnet.Addr().As4()[2]})
	n := &node{}
	n.view, n.woken, w.nodes[name] = w.table.Open(name, nil, func() { n.woken = true }), true, n
	w.report(name, link.Report{Host: &api.Host{Architecture: "amd64", MemoryMiB: 1 << 20, MaxPods: 1000}, Network: &link.NetworkStatus{
		PublicKey: base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", subnet)), Endpoint: netip.AddrPortFrom(outside, 1),
	}})
}

func (w *world) subnet(node string) netip.Prefix { return state.Nodes.Get(w.View(), node).Subnet }

func (w *world) report(node string, report link.Report) {
	if !state.Nodes.Get(w.View(), node).Connected() {
		must.Get(w.BeginSession(node))
	}
	must.Do(w, w.Report(node, report))
}

func (w *world) silence(node string, hungUp bool, duration time.Duration) {
	must.Do(w, w.EndSession(node, hungUp))
	w.Advance(duration)
}

// apply stores NAMESPACE/NAME, whose pod and settings have these members. A refusal changes nothing.
func (w *world) apply(path, pod, settings string) error {
	namespace, name, _ := strings.Cut(path, "/")
	wanted, faults := spec.Decode(fmt.Appendf(nil,
		`{"name": %q, "pod": {"containers": [{"name": "c", "image": "web:1"}], %s}, "settings": {%s}}`, name, pod, settings))
	w.require(len(faults) == 0, "%v", faults)
	wanted.Namespace = namespace
	_, err := w.Apply(wanted)
	return err
}

func (w *world) mustApply(path, pod, settings string) {
	err := w.apply(path, pod, settings)
	w.require(err == nil, "%v", err)
}

// progress makes each of a node's pods ready, or ends it if it is to stop.
func (w *world) progress(name string) {
	var report link.Report
	for i, u := range w.View().UnitsOn(name) {
		address := w.subnet(name).Addr().As4()
		address[3] = byte(2 + i)
		status := link.PodStatus{Pod: u.Pod.ID, Phase: link.Running, Ready: true, Address: netip.AddrFrom4(address)}
		if u.Pod.Stop != "" {
			status.Phase = link.Stopped
		}
		report.Pods = append(report.Pods, status)
	}
	w.report(name, report)
}

func merge[V any](into *map[string]*V, changes map[string]*V) {
	if *into == nil {
		*into = map[string]*V{}
	}
	maps.Copy(*into, changes)
	maps.DeleteFunc(*into, func(_ string, value *V) bool { return value == nil })
}

// hear takes a node's news if it has been woken, as an agent would.
func (w *world) hear(n *node) (m *link.Network) {
	if n.woken {
		n.woken, m = false, n.view.Take()
	}
	if m == nil {
		return nil
	}
	w.require(m.Sequence > n.told.Sequence, "the sequence %d follows %d", m.Sequence, n.told.Sequence)
	n.told.Sequence = m.Sequence
	if m.Hosts != nil {
		n.told.Hosts = m.Hosts
	}
	merge(&n.told.Peers, m.Peers)
	merge(&n.told.Services, m.Services)
	merge(&n.told.Policies, m.Policies)
	endpoints := map[string]map[string]*link.Endpoint{}
	for id := range n.told.Services {
		units := n.told.Endpoints[id]
		merge(&units, m.Endpoints[id])
		endpoints[id] = units
	}
	n.told.Endpoints = endpoints
	return m
}

func text(n link.Network) string {
	n.Sequence, n.Peers = 0, nil
	data, _ := json.Marshal(n, json.Deterministic(true))
	return string(data)
}

// check holds what each node has been told against a table derived afresh, and against what the others have been told.
func (w *world) check() {
	fresh := routing.NewTable()
	must.Get(engine.New(w.Store, engine.Config{Observers: []engine.Observer{follow(fresh)}}))
	for name, n := range w.nodes {
		w.hear(n)
		want := &node{woken: true, view: fresh.Open(name, nil, func() {})}
		w.hear(want)
		w.require(text(n.told) == text(want.told), "%s has\n%s\nand not\n%s", name, text(n.told), text(want.told))
		for peer, wanted := range want.told.Peers {
			w.require(n.told.Peers[peer] != nil && *n.told.Peers[peer] == *wanted, "%s has %v for its peer %s",
				name, n.told.Peers[peer], peer)
		}
		for peer := range n.told.Peers {
			w.require(w.nodes[peer] != nil, "%s keeps the forgotten peer %s", name, peer)
		}
	}
	for name, n := range w.nodes {
		for _, policy := range n.told.Policies {
			for _, reach := range policy.Reaches {
				w.checkReach(name, reach)
			}
		}
	}
}

func (w *world) checkReach(caller string, reach link.Reach) {
	told := w.nodes[caller].told
	service := told.Services[reach.WorkloadID]
	w.require(service != nil, "%s lacks the service %s", caller, reach.WorkloadID)
	port := service.Ports[slices.IndexFunc(service.Ports, func(p link.ServicePort) bool { return p.Port == reach.Port.Number })]
	for _, endpoint := range told.Endpoints[reach.WorkloadID] {
		number := port.Port
		if endpoint.Ports != nil {
			number = endpoint.Ports[port.Name]
		}
		if endpoint.Pod == "" || endpoint.Node == caller || number == 0 {
			continue
		}
		far := w.nodes[endpoint.Node].told
		w.require(told.Peers[endpoint.Node] != nil && far.Peers[caller] != nil, "%s and %s are not each other's peers",
			caller, endpoint.Node)
		w.require(slices.ContainsFunc(far.Policies[endpoint.Pod].Accepts, func(a link.Accept) bool {
			return a.Port.Number == number && (a.AllNodes || slices.Contains(a.Nodes, caller))
		}), "the pod %s does not accept %s at %d", endpoint.Pod, caller, number)
	}
}

func TestChangesAddUpToASnapshot(t *testing.T) {
	names, paths := []string{"a", "b", "c", "d"}, []string{"x/web", "x/db", "y/db", "y/api"}
	listens := []string{
		``, `{"name": "p", "port": 80}`, `{"name": "p", "port": 81}, {"name": "q", "port": 80}`,
		`{"name": "r", "port": 80, "public": {"per_unit": true}}`,
		`{"name": "p", "port": 80, "from": [{"namespace": "x", "workload": "web"}]}`, `{"name": "p", "port": 80, "public": {"port": 443}}`,
	}
	connects := []string{
		``, `{"workload": "db", "port": "p"}`, `{"workload": "db", "namespace": "y", "port": 80}`,
		`{"workload": "db", "port": "q"}, {"workload": "web", "port": "p"}`,
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, names...)
		pick := func(t *rapid.T, from []string) string { return rapid.SampledFrom(from).Draw(t, "choice") }
		apply := func(t *rapid.T) {
			_ = w.apply(pick(t, paths), `"listens": [`+pick(t, listens)+`], "connects": [`+pick(t, connects)+`]`,
				`"replicas": `+pick(t, []string{"0", "1", "3"}))
		}
		t.Repeat(map[string]func(*rapid.T){
			"apply": apply, "apply again": apply,
			"delete": func(t *rapid.T) {
				if workload := state.Workloads.Get(w.View(), pick(t, paths)); workload != nil {
					w.Must(func(tx *state.Tx) { commands.DeleteWorkload(tx, workload, nil) })
				}
			},
			"stop a unit": func(t *rapid.T) {
				if _, row := state.Units.First(w.View(), pick(t, paths)+"/", ""); row != nil {
					must.Do(t, w.Do(func(tx *state.Tx) error { return commands.StopUnit(tx, tx.Join(row), nil) }))
				}
			},
			"progress": func(t *rapid.T) { w.progress(pick(t, names)) },
			"hear":     func(t *rapid.T) { w.hear(w.nodes[pick(t, names)]) },
			"check":    func(*rapid.T) { w.check() },
			"silence": func(t *rapid.T) {
				w.silence(pick(t, names), rapid.Bool().Draw(t, "hung up"), 40*time.Second)
			},
			"forget": func(t *rapid.T) {
				name := pick(t, names)
				forget := func(tx *state.Tx) error { return commands.ForgetNode(tx, state.Nodes.Get(tx, name)) }
				if w.Do(forget) == nil {
					w.table.Close(name)
					delete(w.nodes, name)
					if rapid.Bool().Draw(t, "check") {
						w.check()
					}
					w.join(name)
				}
			},
		})
		w.check()
	})
}

const listensOn80 = `"listens": [{"name": "p", "port": 80}]`

func on(node string) string { return `"nodes": {"name": "` + node + `"}` }

func (w *world) podOn(node string) string {
	return w.View().UnitsOn(node)[0].Pod.ID
}

func TestStartsAndStopsWaitForTheNodesConcerned(t *testing.T) {
	w := newWorld(t, "a", "b", "c")
	w.mustApply("x/db", listensOn80, on("a"))
	w.progress("a")
	w.check()
	applied := func(node string) int { return len(w.table.Applied(node, w.hear(w.nodes[node]).Sequence)) }

	w.mustApply("x/web", `"connects": [{"workload": "db", "port": "p"}]`, on("b"))
	delayed := w.table.Delays("b")[w.podOn("b")] == routing.DelayStart
	w.require(delayed && len(w.table.Applied("a", w.nodes["a"].told.Sequence)) == 0, "the caller did not wait for its target's node")
	w.require(applied("a") == 1, "the caller was not released")
	w.require(w.hear(w.nodes["c"]) == nil, "a node that has no part in this was told")

	w.mustApply("x/db", listensOn80, `"replicas": 0`)
	stopping := w.podOn("a")
	delayed = w.table.Delays("a")[stopping] == routing.DelayStop
	w.require(delayed && applied("a") == 0, "the stop did not wait for the caller's node")
	released, next := w.table.Expire(w.Now)
	w.require(len(released) == 0 && next.Equal(w.Now.Add(time.Second)), "released %v, and the next at %v", released, next)
	released, _ = w.table.Expire(next)
	delayed = w.table.Delays("a")[stopping] == routing.DelayStop
	w.require(len(released) == 1 && !delayed, "a node that does not answer holds the stop for more than a second")
}

func TestAStopWaitsForTheRequestsThatAProxyHasSentItsPod(t *testing.T) {
	for name, end := range map[string]func(w *world) []routing.Pod{
		"they end": func(w *world) []routing.Pod { return w.table.SetUnfinished("b", nil) },
		"they take too long": func(w *world) []routing.Pod {
			released, _ := w.table.Expire(w.Now.Add(link.MaxFinish))
			return released
		},
		"the proxy's node goes": func(w *world) []routing.Pod {
			w.table.Close("b")
			released, _ := w.table.Expire(w.Now)
			return released
		},
	} {
		w := newWorld(t, "a", "b")
		const listens = `"listens": [{"name": "p", "port": 80, "public": {"http": {"hosts": ["a.test"], "tls": "none"}}}]`
		w.mustApply("x/web", listens, on("a")+`, "replicas": 2`)
		w.progress("a")
		slow := w.View().UnitsOn("a")[0].Pod
		w.mustApply("x/web", listens, `"replicas": 0`)
		w.table.SetUnfinished("b", []netip.Addr{slow.Serving.Address})
		w.table.Applied("a", w.hear(w.nodes["a"]).Sequence)
		released := w.table.Applied("b", w.hear(w.nodes["b"]).Sequence)
		w.require(len(released) == 1 && released[0].ID != slow.ID, "%s: the confirmation released %v", name, released)
		released, next := w.table.Expire(w.Now.Add(routing.MaxDelay))
		w.require(len(released) == 0 && next.Equal(w.Now.Add(link.MaxFinish)) && w.table.Delays("a")[slow.ID] == routing.DelayStop,
			"%s: released %v, and the next at %v", name, released, next)
		released = end(w)
		w.require(len(released) == 1 && released[0].ID == slow.ID && len(w.table.Delays("a")) == 0, "%s: released %v", name, released)
	}
}

func TestASilentNodeLeavesBalancingUnlessOnlyItsAgentIsGoneAndNoOtherServes(t *testing.T) {
	for _, c := range []struct {
		replicas int
		hungUp   bool
		want     string
	}{{2, false, "b"}, {2, true, "b"}, {1, false, ""}, {1, true, "a"}} {
		w := newWorld(t, "a", "b", "c")
		w.mustApply("x/db", `"listens": [{"name": "p", "port": 80, "public": {"port": 80}}]`, fmt.Sprint(`"replicas": `, c.replicas))
		w.progress("a")
		w.progress("b")
		w.silence("a", c.hungUp, 10*time.Second)
		w.check()
		balanced := ""
		for _, endpoint := range w.nodes["c"].told.Endpoints[state.Workloads.Get(w.View(), "x/db").ID] {
			if endpoint.Balanced {
				balanced += endpoint.Node
			}
		}
		w.require(balanced == c.want, "%+v: balanced over %q", c, balanced)
	}
}

func BenchmarkEndpointChange(b *testing.B) {
	for _, services := range []int{10, 5000} {
		b.Run(fmt.Sprint("services=", services), func(b *testing.B) {
			w := newWorld(b, "a", "b", "c")
			for i := range services {
				w.mustApply(fmt.Sprint("x/s", i), fmt.Sprintf(`"listens": [{"name": "p", "port": 80, "public": {"port": %d}}]`, 1+i),
					fmt.Sprint(`"replicas": `, max(0, 1-i)))
			}
			w.check()
			status := link.PodStatus{Pod: w.podOn("a"), Phase: link.Running, Address: w.subnet("a").Addr().Next().Next()}
			for b.Loop() {
				status.Ready = !status.Ready
				w.report("a", link.Report{Pods: []link.PodStatus{status}})
				for _, n := range w.nodes {
					w.require(n.view.Take() != nil, "a node heard nothing")
				}
			}
		})
	}
}
