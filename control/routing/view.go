package routing

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/tidwall/btree"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/link"
)

// View is one session's part of the table. It notes what has changed, not how, so a slow node gets only the latest.
// Noting does nothing to a nil view, which is that of a node with no session.
type View struct {
	table   *Table
	node    string
	control []netip.Addr
	wake    func()
	news    unsent

	// What the node has been told.
	services map[*service]map[string]*link.Endpoint
	// named holds the keys of the services that its pods call. Other nodes hear nothing of a unit that has no pod.
	named    map[*service]*btree.Set[string]
	policies map[string]*link.Policy
	// peers only grows, but for forgotten nodes: removing one would cut connections that are still open.
	peers    map[string]bool
	everyone bool
}

type unsent struct {
	snapshot, hosts, sequence bool
	grants                    bool
	services                  map[*service]bool
	endpoints                 map[*service]map[string]bool
	policies, peers           map[string]bool
	certificates              map[string]bool
	challenges                map[string]*string
}

// Open starts a node's view, whose first message is a snapshot.
// control lists control's own addresses, and wake is called when there is news.
func (t *Table) Open(node string, control []netip.Addr, wake func()) *View {
	t.views[node] = &View{
		table: t, node: node, control: control, wake: wake, news: unsent{snapshot: true, hosts: true},
		services: map[*service]map[string]*link.Endpoint{}, named: map[*service]*btree.Set[string]{},
		policies: map[string]*link.Policy{}, peers: map[string]bool{},
	}
	return t.views[node]
}

// Close ends a node's view.
func (t *Table) Close(node string) {
	delete(t.views, node)
	t.unfinished.set(node, nil)
}

func note[K comparable](v *View, set *map[K]bool, key K) {
	if *set == nil {
		*set = map[K]bool{}
	}
	(*set)[key] = true
	v.wake()
}

func (v *View) noteService(s *service) {
	if v != nil {
		note(v, &v.news.services, s)
	}
}

func (v *View) notePolicy(pod string) {
	if v != nil {
		note(v, &v.news.policies, pod)
	}
}

func (v *View) notePeer(node string) {
	if node != v.node && (v.everyone || v.peers[node]) {
		note(v, &v.news.peers, node)
	}
}

// noteSequence asks for a message even if nothing else has changed, since the node's answer is awaited.
func (v *View) noteSequence() {
	if v != nil {
		v.news.sequence = true
		v.wake()
	}
}

func (v *View) noteEndpoints(s *service, keys []string) {
	if v == nil {
		return
	}
	if v.news.endpoints == nil {
		v.news.endpoints = map[*service]map[string]bool{}
	}
	for _, key := range keys {
		multimap.Add(v.news.endpoints, s, key)
	}
	v.wake()
}

// Take is what the node has yet to be told, or nil.
func (v *View) Take() *link.Network {
	t, news := v.table, v.news
	v.news = unsent{}
	m := &link.Network{
		Sequence: t.sequence, Snapshot: news.snapshot, Peers: map[string]*link.Peer{}, Services: map[string]*link.Service{},
		Endpoints: map[string]map[string]*link.Endpoint{}, Policies: map[string]*link.Policy{},
	}
	if news.hosts {
		m.Hosts = hostList(slices.Concat(t.hosts, v.control))
	}
	if news.grants || news.snapshot {
		m.Grants = t.served(v.node)
	}
	if news.snapshot {
		news.services, news.policies = map[*service]bool{}, map[string]bool{}
		maps.Copy(news.services, t.public)
		maps.Copy(news.services, t.used[v.node])
		for _, u := range t.state.UnitsOn(v.node) {
			news.policies[u.Pod.ID] = true
		}
	}
	for node := range news.peers {
		v.tellPeer(m, node)
	}
	for s := range news.services {
		v.tellService(m, s)
	}
	for s, keys := range news.endpoints {
		if _, told := v.services[s]; told {
			v.services[s] = s.endpoints
			if s.calledFrom(v.node) {
				v.named[s] = s.keys.Copy()
			}
			for key := range keys {
				v.tellEndpoint(m, s, key)
			}
		}
	}
	for pod := range news.policies {
		v.tellPolicy(m, pod)
	}
	v.tellCertificates(m, news)
	if !news.hosts && !news.grants && !news.sequence &&
		len(m.Peers)+len(m.Services)+len(m.Endpoints)+len(m.Policies)+len(m.Certificates)+len(m.Challenges) == 0 {
		return nil
	}
	return m
}

// tellService compares all the endpoints, since none were noted while the node had no use for the service.
func (v *View) tellService(m *link.Network, s *service) {
	switch before, told := v.services[s]; {
	case s.shown != nil && (v.table.public[s] || s.users[v.node] != nil):
		m.Services[s.workload.ID], v.services[s] = s.shown, s.endpoints
		named := v.named[s]
		delete(v.named, s)
		if s.calledFrom(v.node) {
			v.named[s] = s.keys.Copy()
		}
		for _, key := range append(changedKeys(before, s.endpoints), inOne(named, v.named[s])...) {
			v.tellEndpoint(m, s, key)
		}
	case told:
		delete(v.services, s)
		delete(v.named, s)
		m.Services[s.workload.ID] = nil
	}
}

func (v *View) tellEndpoint(m *link.Network, s *service, key string) {
	id, endpoint := s.workload.ID, s.endpoints[key]
	if endpoint == nil && has(v.named[s], key) {
		endpoint = noPod
	}
	if m.Endpoints[id] == nil {
		m.Endpoints[id] = map[string]*link.Endpoint{}
	}
	m.Endpoints[id][key] = endpoint
	if endpoint != nil && endpoint.Node != "" {
		v.needPeer(m, endpoint.Node)
	}
}

func (v *View) tellPolicy(m *link.Network, pod string) {
	var policy *link.Policy
	if u := v.table.state.UnitOfPod(v.node, pod); u != nil && u.Pod.Live() {
		policy = v.table.policy(u)
	}
	if reflect.DeepEqual(policy, v.policies[pod]) {
		return
	}
	m.Policies[pod], v.policies[pod] = policy, policy
	if policy == nil {
		delete(v.policies, pod)
		return
	}
	for _, accept := range policy.Accepts {
		for _, node := range accept.Nodes {
			v.needPeer(m, node)
		}
		if accept.AllNodes && !v.everyone {
			v.everyone = true
			for node := range v.table.peers {
				v.needPeer(m, node)
			}
		}
	}
}

func (v *View) needPeer(m *link.Network, node string) {
	if node != v.node && !v.peers[node] {
		v.tellPeer(m, node)
	}
}

// tellPeer sends null for a node that is forgotten, or has yet to say where it is.
func (v *View) tellPeer(m *link.Network, node string) {
	v.peers[node], m.Peers[node] = true, nil
	if peer, ok := v.table.peers[node]; ok {
		m.Peers[node] = &peer
	} else if state.Nodes.Get(v.table.state, node) == nil {
		delete(v.peers, node)
	}
}
