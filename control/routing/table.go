// Package routing derives each node's part of the network from the state: the services that its pods use,
// their endpoints, its pods' policies and its peers. A change costs as much as the workloads that it concerns.
//
// Nothing here locks or does I/O. The engine changes a table under its write lock, and sessions take from their views under its read lock.
package routing

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/link"
)

// Table is the whole cluster's network.
type Table struct {
	state *state.State
	// sequence rises with each update, and numbers the messages of every session.
	sequence uint64
	services map[*state.Workload]*service
	// namers holds, by a workload's path, those whose live pods name it in connects. It need not exist.
	namers map[string]map[*service]bool
	// used holds, by node, the services that its pods belong or connect to. Every node uses the public ones.
	used   map[string]map[*service]bool
	public map[*service]bool
	peers  map[string]link.Peer
	hosts  []netip.Addr
	views  map[string]*View
	holds  holds
	// gateways holds, by node, the grants that it serves.
	gateways map[string]map[*state.Grant]bool
}

// New derives the table of a state that has just been loaded.
func New(s *state.State, now time.Time) *Table {
	t := &Table{
		state: s, services: map[*state.Workload]*service{}, namers: map[string]map[*service]bool{}, used: map[string]map[*service]bool{},
		public: map[*service]bool{}, peers: map[string]link.Peer{}, views: map[string]*View{},
		gateways: map[string]map[*state.Grant]bool{},
		holds:    holds{pods: map[string]hold{}, awaited: map[string]map[*barrier]bool{}},
	}
	t.Update(slices.Collect(s.Workloads()), slices.Collect(maps.Keys(s.Nodes)), now)
	// These pods may be running, and a node would stop those that its snapshot left out.
	maps.DeleteFunc(t.holds.pods, func(_ string, h hold) bool { return h.start })
	return t
}

// round gathers what one update has found, so that nothing is done twice in it.
type round struct {
	// relink holds the services whose connects must be resolved again, and repolice those whose pods' policies may differ.
	relink, repolice map[*service]bool
	started, stopped map[*service][]*state.Pod
}

// Update takes in the workloads and nodes that may have changed, and wakes the views that it matters to.
func (t *Table) Update(workloads []*state.Workload, nodes []string, now time.Time) {
	t.sequence++
	t.updateNodes(nodes)
	if len(workloads) == 0 {
		return
	}
	r := &round{map[*service]bool{}, map[*service]bool{}, map[*service][]*state.Pod{}, map[*service][]*state.Pod{}}
	for _, w := range workloads {
		t.refresh(w, r)
	}
	for s := range r.relink {
		t.relink(s, r, now)
	}
	for s := range r.repolice {
		s.callerNodes = s.listCallers()
		for id, at := range s.pods {
			t.views[at.node].notePolicy(id)
		}
	}
	for s, pods := range r.started {
		for _, pod := range pods {
			t.holdPod(pod, s.opening[pod.Node], true)
		}
	}
	for s, pods := range r.stopped {
		withdrawal := t.newBarrier(t.audience(s), now)
		for _, pod := range pods {
			t.holdPod(pod, withdrawal, false)
		}
	}
}

func (t *Table) updateNodes(names []string) {
	if len(names) == 0 {
		return
	}
	for _, name := range names {
		var peer link.Peer
		if n := t.state.Nodes[name]; n != nil && n.Mesh.PublicKey != "" {
			peer = link.Peer{PublicKey: n.Mesh.PublicKey, Endpoint: n.Mesh.Endpoint, Subnet: n.Subnet}
		}
		if peer == t.peers[name] {
			continue
		}
		t.peers[name] = peer
		if peer == (link.Peer{}) {
			delete(t.peers, name)
		}
		for _, v := range t.views {
			v.notePeer(name)
		}
	}
	var hosts []netip.Addr
	for _, n := range t.state.Nodes {
		hosts = append(hosts, n.Mesh.Endpoint.Addr(), n.Mesh.PublicAddress)
	}
	hosts = hostList(hosts)
	if !slices.Equal(hosts, t.hosts) {
		t.hosts = hosts
		for _, v := range t.views {
			v.news.hosts = true
			v.wake()
		}
	}
}

// hostList sorts the addresses that a pod could otherwise reach.
func hostList(hosts []netip.Addr) []netip.Addr {
	hosts = slices.DeleteFunc(hosts, func(host netip.Addr) bool { return !host.Is4() || !host.IsGlobalUnicast() })
	slices.SortFunc(hosts, netip.Addr.Compare)
	return append([]netip.Addr{}, slices.Compact(hosts)...)
}

// refresh compares a workload with what was derived from it.
func (t *Table) refresh(w *state.Workload, r *round) {
	s := t.services[w]
	if s == nil {
		s = &service{workload: w, users: map[string]map[string]int{}, opening: map[string]*barrier{}}
		t.services[w] = s
	}
	var current *state.Content
	if found, _ := t.state.Workload(w.Namespace, w.Name); found == w {
		current = w.Current()
	} else {
		delete(t.services, w)
	}
	if current != s.current {
		s.current, r.repolice[s] = current, true
		t.redefine(s, r)
	}
	t.refreshGrants(s, r)
	t.refreshPods(s, r)
	endpoints := s.listEndpoints(t.state)
	changed := changedKeys(s.endpoints, endpoints)
	if s.shown != nil {
		changed = append(changed, s.relist()...)
	}
	s.endpoints = endpoints
	if len(changed) > 0 {
		for node := range t.audience(s) {
			t.views[node].noteEndpoints(s, changed)
		}
	}
}

// redefine follows a new revision, or the workload's removal.
func (t *Table) redefine(s *service, r *round) {
	for namer := range t.namers[s.workload.Path()] {
		r.relink[namer], r.repolice[namer] = true, true
	}
	shown := s.describe()
	if reflect.DeepEqual(shown, s.shown) {
		return
	}
	for node := range t.audience(s) {
		t.views[node].noteService(s)
	}
	s.shown = shown
	delete(t.public, s)
	if shown != nil && slices.ContainsFunc(shown.Ports, func(port link.ServicePort) bool { return port.Public != 0 }) {
		t.public[s] = true
		for _, v := range t.views {
			v.noteService(s)
		}
	}
}

func (t *Table) refreshPods(s *service, r *round) {
	pods := make(map[string]site, len(s.pods))
	for _, u := range s.workload.Units {
		pod := u.Pod
		if !pod.Live() {
			continue
		}
		before, known := s.pods[pod.ID]
		pods[pod.ID] = site{node: pod.Node, content: u.Content(), stopping: pod.Stop != ""}
		if before.content != u.Content() {
			r.relink[s] = true
			t.views[pod.Node].notePolicy(pod.ID)
		}
		if !known && pod.Stop == "" {
			r.started[s] = append(r.started[s], pod)
		}
		if pod.Stop != "" && !before.stopping && pod.Serving.Address.IsValid() {
			r.stopped[s] = append(r.stopped[s], pod)
		}
	}
	for id, at := range s.pods {
		if _, live := pods[id]; !live {
			r.relink[s] = true
			t.views[at.node].notePolicy(id)
		}
	}
	s.pods = pods
}

// relink resolves the connects of a service's live pods, and counts their nodes among the users of each target.
func (t *Table) relink(s *service, r *round, now time.Time) {
	uses, named := map[use]bool{}, map[string]bool{}
	resolved := map[*state.Content][]reach{}
	for _, at := range s.pods {
		if _, done := resolved[at.content]; !done {
			resolved[at.content] = t.resolve(s.workload, at.content)
			for _, connect := range at.content.Pod.Connects {
				if connect.Workload != "" {
					named[state.WorkloadPath(cmp.Or(connect.Namespace, s.workload.Namespace), connect.Workload)] = true
				}
			}
		}
		uses[use{s, at.node, noPort}] = true
		for _, to := range resolved[at.content] {
			uses[use{to.target, at.node, to.listen.Name}] = true
		}
	}
	s.eachGateway(func(node string, g *state.Grant) { uses[use{s, node, g.PortName}] = true })
	for path := range s.named {
		multimap.Remove(t.namers, path, s)
	}
	for path := range named {
		multimap.Add(t.namers, path, s)
	}
	for u := range s.uses {
		if !uses[u] {
			t.count(u, -1, r)
		}
	}
	unaware, arrivals := map[*service]bool{}, map[string]bool{}
	for u := range uses {
		if !s.uses[u] && t.count(u, +1, r) && u.port != noPort {
			unaware[u.target], arrivals[u.node] = true, true
		}
	}
	s.uses, s.named = uses, named
	t.announce(s, unaware, arrivals, now)
}

// count adds or removes a use, and reports whether it was the first or the last of its kind.
func (t *Table) count(u use, by int, r *round) bool {
	s := u.target
	if s.users[u.node] == nil {
		s.users[u.node] = map[string]int{}
		multimap.Add(t.used, u.node, s)
		t.views[u.node].noteService(s)
	}
	ports, called := s.users[u.node], s.calledFrom(u.node)
	ports[u.port] += by
	if ports[u.port] != max(by, 0) {
		return false
	}
	if by < 0 {
		delete(ports, u.port)
	}
	if called != s.calledFrom(u.node) {
		t.views[u.node].noteService(s)
	}
	if len(ports) == 0 {
		delete(s.users, u.node)
		multimap.Remove(t.used, u.node, s)
		t.views[u.node].noteService(s)
	}
	if s.shown != nil {
		r.repolice[s] = true
	}
	return true
}
