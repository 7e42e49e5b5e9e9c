// Package routing derives each node's part of the network from the state: the services that its pods use,
// their endpoints, its pods' policies and its peers. A change costs as much as the workloads that it concerns.
//
// Nothing here locks or does I/O. Package feed keeps one goroutine at a time in a table and its views.
package routing

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// Table is the whole cluster's network.
type Table struct {
	state state.View
	// sequence rises with each update, and numbers the messages of every session.
	sequence uint64
	// services are by workload id.
	services map[string]*service
	// referrers holds, by a workload's key, those whose live pods name it in connects. It need not exist.
	referrers map[string]map[*service]bool
	// used holds, by node, the services that its pods belong or connect to. Every node uses the public ones.
	used       map[string]map[*service]bool
	public     map[*service]bool
	peers      map[string]link.Peer
	hosts      []netip.Addr
	views      map[string]*View
	barriers   barriers
	unfinished unfinished
	// gateways holds, by node, the grants that it serves.
	gateways map[string]map[*record.Grant]bool
}

// NewTable makes an empty one. Its first update must have the whole state as its changes.
func NewTable() *Table {
	return &Table{
		services: map[string]*service{}, referrers: map[string]map[*service]bool{}, used: map[string]map[*service]bool{},
		public: map[*service]bool{}, peers: map[string]link.Peer{}, views: map[string]*View{},
		gateways:   map[string]map[*record.Grant]bool{},
		barriers:   barriers{pods: map[string]map[string]delayed{}, awaited: map[string]map[*barrier]bool{}},
		unfinished: unfinished{map[string][]netip.Addr{}, map[netip.Addr]map[string]bool{}, map[Pod]delayed{}},
	}
}

// round gathers what one update has found, so that nothing is done twice in it.
type round struct {
	// refresh holds the services that may differ, relink those whose connects must be resolved again,
	// and policies those whose pods may have other policies.
	refresh, relink, policies serviceSet
	started, stopped          map[*service][]Pod
	// unitKeys holds the keys of the units that have come or gone.
	unitKeys map[*service][]string
}

type serviceSet map[*service]bool

// sorted makes an update's outcome the same each time.
func (set serviceSet) sorted() []*service {
	return slices.SortedFunc(maps.Keys(set), func(a, b *service) int { return cmp.Compare(a.workload.ID, b.workload.ID) })
}

// Update takes in the changes that led to a view, and wakes the nodes' views that they matter to.
func (t *Table) Update(view state.View, changes db.Changes, now time.Time) {
	t.state = view
	t.sequence++
	r := &round{serviceSet{}, serviceSet{}, serviceSet{}, map[*service][]Pod{}, map[*service][]Pod{}, map[*service][]string{}}
	t.updateWorkloads(changes, r)
	t.updateUnits(changes, r)
	t.updateNodes(changes, r)
	t.updateCertificates(changes)
	if len(r.refresh) == 0 {
		return
	}
	for _, s := range r.refresh.sorted() {
		t.refresh(s, r)
	}
	for _, s := range r.relink.sorted() {
		t.relink(s, r, now)
	}
	for s := range r.policies {
		s.callerNodes = s.listCallers()
		for id, at := range s.pods {
			t.views[at.node].notePolicy(id)
		}
	}
	if t.sequence > 1 { // the pods of the first may be running, and a node would stop those that its snapshot left out
		for s, pods := range r.started {
			for _, pod := range pods {
				t.delay(pod, s.opening[pod.Node], DelayStart, netip.Addr{})
			}
		}
	}
	for s, pods := range r.stopped {
		withdrawal := t.newBarrier(t.audience(s), now)
		for _, pod := range pods {
			t.delay(pod, withdrawal, DelayStop, s.pods[pod.ID].address)
		}
	}
}

func (t *Table) updateWorkloads(changes db.Changes, r *round) {
	for _, change := range state.Workloads.Changes(changes) {
		if old := change.Old; old != nil && (change.New == nil || change.New.ID != old.ID) {
			t.services[old.ID].removed, r.refresh[t.services[old.ID]] = true, true
		}
		if w := change.New; w != nil {
			if t.services[w.ID] == nil {
				t.services[w.ID] = newService()
			}
			s := t.services[w.ID]
			s.workload = w
			if w.Unpublished && t.public[s] {
				s.current = nil // so that it is described again
			}
			if s.current != w.Current() || !s.scaling.equal(t.scalingOf(w)) {
				r.refresh[s] = true
			}
		}
	}
	for _, change := range state.Scalings.Changes(changes) {
		if w := state.Workloads.Get(t.state, change.Key); w != nil && !t.services[w.ID].scaling.equal(t.scalingOf(w)) {
			r.refresh[t.services[w.ID]] = true
		}
	}
	for _, change := range state.Grants.Changes(changes) {
		for _, g := range []*record.Grant{change.Old, change.New} {
			if g == nil {
				continue
			}
			if w := state.Workloads.Get(t.state, state.GrantWorkloadKey(g)); w != nil {
				r.refresh[t.services[w.ID]] = true
			}
		}
	}
}

// updateUnits follows each write in turn, since a key or a row can pass from one unit to another within a commit.
func (t *Table) updateUnits(changes db.Changes, r *round) {
	for _, change := range state.Units.Writes(changes) {
		before, after := change.Old, change.New
		s := t.services[change.Either().WorkloadID]
		if s == nil || before != nil && after != nil && before.Unit == after.Unit {
			continue
		}
		switch key := change.Either().Key; {
		case before == nil:
			s.keys.Insert(key)
			r.unitKeys[s], r.refresh[s] = append(r.unitKeys[s], key), true
		case after == nil:
			s.keys.Delete(key)
			r.unitKeys[s], r.refresh[s] = append(r.unitKeys[s], key), true
		}
		if before != nil && before.Pod.Live() && (after == nil || !after.Pod.Live() || after.Pod.ID != before.Pod.ID) {
			delete(s.pods, before.Pod.ID)
			r.relink[s], r.refresh[s] = true, true
			t.views[before.Pod.Node].notePolicy(before.Pod.ID)
		}
		if after != nil && after.Pod.Live() {
			t.updatePod(s, after, r)
		}
	}
}

func (t *Table) updatePod(s *service, u *state.UnitRow, r *round) {
	pod := Pod{u.Pod.ID, u.Pod.Node}
	before, known := s.pods[pod.ID]
	at := podLocation{key: u.Key, node: pod.Node, content: s.workload.Contents[u.Pod.Revision], address: u.Pod.Serving.Address}
	at.stopping, at.serving = u.Pod.Stop != "", u.Pod.Serving.Ready && u.Pod.Stop == ""
	at.protected = !at.serving && u.Protected() // only then, so that an allocation changes no endpoint
	at.started = !at.serving && !at.stopping && !u.Pod.Unproven
	if at == before {
		return
	}
	s.pods[pod.ID], r.refresh[s] = at, true
	if at.content != before.content {
		r.relink[s] = true
		t.views[pod.Node].notePolicy(pod.ID)
	}
	if !known && !at.stopping {
		r.started[s] = append(r.started[s], pod)
	}
	if at.stopping && !before.stopping && at.address.IsValid() {
		r.stopped[s] = append(r.stopped[s], pod)
	}
}

func (t *Table) updateNodes(changes db.Changes, r *round) {
	moved := false
	for _, change := range state.Nodes.Writes(changes) {
		before, after := change.Old, change.New
		if before == nil || after == nil || before.Mesh != after.Mesh {
			moved = true
			t.updatePeer(change.Key)
		}
		if before != nil && after != nil && (before.Unbalanced != after.Unbalanced || before.HungUp != after.HungUp) {
			for _, u := range t.state.UnitsOn(change.Key) {
				r.refresh[t.services[u.WorkloadID]] = true
			}
		}
	}
	if !moved {
		return
	}
	var hosts []netip.Addr
	for _, n := range state.Nodes.All(t.state) {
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

func (t *Table) updatePeer(name string) {
	var peer link.Peer
	if n := state.Nodes.Get(t.state, name); n != nil && n.Mesh.PublicKey != "" {
		peer = link.Peer{PublicKey: n.Mesh.PublicKey, Endpoint: n.Mesh.Endpoint, Subnet: n.Subnet}
	}
	if peer == t.peers[name] {
		return
	}
	t.peers[name] = peer
	if peer == (link.Peer{}) {
		delete(t.peers, name)
	}
	for _, v := range t.views {
		v.notePeer(name)
	}
}

// hostList sorts the addresses that a pod could otherwise reach.
func hostList(hosts []netip.Addr) []netip.Addr {
	hosts = slices.DeleteFunc(hosts, func(host netip.Addr) bool { return !host.Is4() || !host.IsGlobalUnicast() })
	slices.SortFunc(hosts, netip.Addr.Compare)
	return append([]netip.Addr{}, slices.Compact(hosts)...)
}
