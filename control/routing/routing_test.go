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

	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/routing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/seeded"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestMain(m *testing.M) { seeded.Main(m, 60, 60) }

// world is control with nodes that keep what they are told.
type world struct {
	rapid.TB
	s     *state.State
	table *routing.Table
	now   time.Time
	ids   int
	nodes map[string]*node
}

type node struct {
	view  *routing.View
	woken bool
	told  link.Network
}

func newWorld(t rapid.TB, nodes ...string) *world {
	w := &world{TB: t, s: state.New(), now: time.Unix(1e9, 0), nodes: map[string]*node{}}
	w.s.SetCluster(state.Cluster{Subnet: netip.MustParsePrefix("10.208.0.0/12"), ServiceSubnet: netip.MustParsePrefix("10.207.0.0/16")})
	w.s.AddNamespace(&state.Namespace{Name: "x"})
	w.s.AddNamespace(&state.Namespace{Name: "y"})
	w.s.AddImage(state.Tag{Name: "web:1", Digest: "sha256:1"}, &state.Image{Resolved: spec.Resolved{
		Digest: "sha256:1", Architectures: []string{"amd64"}, Command: []string{"/serve"}, StopSignal: "SIGTERM",
	}})
	w.table = routing.New(w.s, w.now)
	for _, name := range nodes {
		w.join(name)
	}
	return w
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.Helper()
		w.Fatalf(format, args...)
	}
}

func (w *world) moment() state.Moment {
	return state.Moment{Now: w.now, NewID: func() string { w.ids++; return fmt.Sprintf("%05d-id", w.ids) }}
}

func (w *world) join(name string) {
	subnet, err := w.s.TakeSubnet()
	w.require(err == nil, "%v", err)
	w.s.AddNode(&state.Node{Name: name, Subnet: subnet, Labels: map[string]string{"name": name}}, w.now)
	outside := netip.AddrFrom4([4]byte{172, 16, subnet.Addr().As4()[1], subnet.Addr().As4()[2]})
	n := &node{}
	n.view, n.woken, w.nodes[name] = w.table.Open(name, nil, func() { n.woken = true }), true, n
	reconcile.Report(w.s, w.s.Nodes[name],
		link.Report{Host: &api.Host{Architecture: "amd64", MemoryMiB: 1 << 20, MaxPods: 1000}, Network: &link.NetworkStatus{
			PublicKey: base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", subnet)), Endpoint: netip.AddrPortFrom(outside, 1),
		}}, w.now)
	w.decide()
}

func (w *world) decide() {
	var reconciled []*state.Workload
	reconcile.Silence(w.s, w.now, reconcile.DefaultPatience)
	for dirty := w.s.TakeDirty(); len(dirty) > 0; dirty = w.s.TakeDirty() {
		for _, workload := range dirty {
			reconcile.Workload(w.s, workload, w.moment())
		}
		reconciled = append(reconciled, dirty...)
	}
	w.table.Update(reconciled, w.s.TakeChanges().Nodes, w.now)
}

// apply stores NAMESPACE/NAME, whose pod and settings have these members. A refusal changes nothing.
func (w *world) apply(path, pod, settings string) error {
	namespace, name, _ := strings.Cut(path, "/")
	wanted, faults := spec.Decode(fmt.Appendf(nil,
		`{"name": %q, "pod": {"containers": [{"name": "c", "image": "web:1"}], %s}, "settings": {%s}}`, name, pod, settings))
	w.require(len(faults) == 0, "%v", faults)
	draft, _, err := plan.Make(w.s, &plan.Request{Namespace: namespace, Name: name, Spec: wanted})
	if err != nil {
		return err
	}
	planned := draft.Plan()
	change, err := plan.Prepare(namespace, name, planned.Apply())
	if err == nil {
		_, err = change.Store(w.s, "test", w.moment())
	}
	w.require(err == nil, "%v", err)
	w.decide()
	return nil
}

func (w *world) mustApply(path, pod, settings string) {
	err := w.apply(path, pod, settings)
	w.require(err == nil, "%v", err)
}

// progress makes each of a node's pods ready, or ends it if it is to stop.
func (w *world) progress(name string) {
	n := w.s.Nodes[name]
	var report link.Report
	for i, id := range slices.Sorted(maps.Keys(n.Units)) {
		address := n.Subnet.Addr().As4()
		address[3] = byte(2 + i)
		status := link.PodStatus{Pod: id, Phase: link.Running, Ready: true, Address: netip.AddrFrom4(address)}
		if n.Units[id].Pod.Stop != "" {
			status.Phase = link.Stopped
		}
		report.Pods = append(report.Pods, status)
	}
	reconcile.Report(w.s, n, report, w.now)
	w.decide()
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
	fresh := routing.New(w.s, w.now)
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
				namespace, name, _ := strings.Cut(pick(t, paths), "/")
				if workload, err := w.s.Workload(namespace, name); err == nil {
					workload.Deleting = true
					w.s.SaveWorkload(workload)
					w.decide()
				}
			},
			"stop a unit": func(t *rapid.T) {
				namespace, name, _ := strings.Cut(pick(t, paths), "/")
				if workload, err := w.s.Workload(namespace, name); err == nil && len(workload.Units) > 0 {
					_ = reconcile.Stop(w.s, workload.Units[0], nil)
					w.decide()
				}
			},
			"progress": func(t *rapid.T) { w.progress(pick(t, names)) },
			"hear":     func(t *rapid.T) { w.hear(w.nodes[pick(t, names)]) },
			"check":    func(*rapid.T) { w.check() },
			"silence": func(t *rapid.T) {
				reconcile.Disconnect(w.s, w.s.Nodes[pick(t, names)], w.now, rapid.Bool().Draw(t, "hung up"))
				w.now = w.now.Add(40 * time.Second)
				w.decide()
			},
			"forget": func(t *rapid.T) {
				if name := pick(t, names); reconcile.Forget(w.s, w.s.Nodes[name], w.moment()) == nil {
					w.table.Close(name)
					delete(w.nodes, name)
					w.decide()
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
	return slices.Min(slices.Collect(maps.Keys(w.s.Nodes[node].Units)))
}

func TestStartsAndStopsWaitForTheNodesConcerned(t *testing.T) {
	w := newWorld(t, "a", "b", "c")
	w.mustApply("x/db", listensOn80, on("a"))
	w.progress("a")
	w.check()
	applied := func(node string) int { return len(w.table.Applied(node, w.hear(w.nodes[node]).Sequence)) }

	w.mustApply("x/web", `"connects": [{"workload": "db", "port": "p"}]`, on("b"))
	held, _ := w.table.Held(w.podOn("b"))
	w.require(held && len(w.table.Applied("a", w.nodes["a"].told.Sequence)) == 0, "the caller did not wait for its target's node")
	w.require(applied("a") == 1, "the caller was not released")
	w.require(w.hear(w.nodes["c"]) == nil, "a node that has no part in this was told")

	w.mustApply("x/db", listensOn80, `"replicas": 0`)
	stopping := w.podOn("a")
	_, held = w.table.Held(stopping)
	w.require(held && applied("a") == 0, "the stop did not wait for the caller's node")
	released, next := w.table.Expire(w.now)
	w.require(len(released) == 0 && next.Equal(w.now.Add(time.Second)), "released %v, and the next at %v", released, next)
	released, _ = w.table.Expire(next)
	_, held = w.table.Held(stopping)
	w.require(len(released) == 1 && !held, "a node that does not answer holds the stop for more than a second")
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
		reconcile.Disconnect(w.s, w.s.Nodes["a"], w.now, c.hungUp)
		w.now = w.now.Add(10 * time.Second)
		w.decide()
		w.check()
		balanced := ""
		for _, endpoint := range w.nodes["c"].told.Endpoints[w.s.Namespaces["x"].Workloads["db"].ID] {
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
			status := link.PodStatus{Pod: w.podOn("a"), Phase: link.Running, Address: w.s.Nodes["a"].Subnet.Addr().Next().Next()}
			for b.Loop() {
				status.Ready = !status.Ready
				reconcile.Report(w.s, w.s.Nodes["a"], link.Report{Pods: []link.PodStatus{status}}, w.now)
				w.decide()
				for _, n := range w.nodes {
					w.require(n.view.Take() != nil, "a node heard nothing")
				}
			}
		})
	}
}
