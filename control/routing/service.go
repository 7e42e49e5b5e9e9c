package routing

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// service is what has been derived from a workload. What it shares with messages is replaced, never changed.
type service struct {
	workload *state.Workload
	removed  bool
	// current is nil once the workload is gone, and shown is nil too while it has no listens.
	current *state.Content
	shown   *link.Service
	scaling scaling
	// endpoints are those of the units that have pods, and keys has every unit's.
	endpoints map[string]*link.Endpoint
	keys      *btree.Set[string]
	// pods holds the live ones, by id.
	pods   map[string]podLocation
	grants []*record.Grant

	// uses and named are what its pods connect to.
	uses  map[use]bool
	named map[string]bool
	// opening holds, by node, the latest wait for its targets to admit that node.
	opening map[string]*barrier

	// users counts the workloads that use it, by node and port name. callerNodes lists those nodes by port name.
	users       map[string]map[string]int
	callerNodes map[string][]string
}

func newService() *service {
	return &service{keys: new(btree.Set[string]), pods: map[string]podLocation{}, users: map[string]map[string]int{},
		opening: map[string]*barrier{}}
}

// podLocation is what routing goes by of a live pod.
type podLocation struct {
	key, node                    string
	content                      *state.Content
	address                      netip.Addr
	serving, stopping, protected bool
	started                      bool
}

// use is a node's need of one port of a service.
type use struct {
	target *service
	node   string
	port   string
}

// noPort is the use of a node that holds one of the service's own pods. It is told of the service, and admitted nowhere.
const noPort = ""

// reach is a port that a connects entry opens.
type reach struct {
	target *service
	listen spec.Listen
	as     []string
}

func (t *Table) resolve(caller *state.Workload, content *state.Content) (reaches []reach) {
	for _, connect := range content.Pod.Connects {
		target, listens := t.state.Reached(caller.Namespace, connect)
		for _, listen := range listens {
			if target.Admits(listen, caller.Caller()) {
				reaches = append(reaches, reach{t.services[target.ID], listen, connect.As})
			}
		}
	}
	return reaches
}

// audience is the nodes that are told of a service.
func (t *Table) audience(s *service) iter.Seq[string] {
	if t.public[s] {
		return func(yield func(string) bool) {
			for name := range state.Nodes.All(t.state) {
				if !yield(name) {
					return
				}
			}
		}
	}
	return maps.Keys(s.users)
}

func (s *service) describe(view state.View) *link.Service {
	if s.current == nil || len(s.current.Pod.Listens) == 0 {
		return nil
	}
	shown := &link.Service{Namespace: s.workload.Namespace, Name: s.workload.Name, Address: s.workload.Address}
	s.scaling.describe(shown)
	for _, listen := range s.current.Pod.ServiceListens() {
		port := link.ServicePort{Name: listen.Name, Protocol: listen.Protocol, Port: link.PortOf(listen).Number}
		if listen.Public != nil && !s.workload.Unpublished {
			port.Public, port.HTTP = uint16(listen.Public.Port), listen.Public.HTTP
		}
		if port.HTTP != nil && port.HTTP.AccessLog {
			shown.NamespaceID = state.Namespaces.Get(view, s.workload.Namespace).ID
		}
		shown.Ports = append(shown.Ports, port)
	}
	return shown
}

func (s *service) listCallers() map[string][]string {
	if s.shown == nil {
		return nil
	}
	callers := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(s.users)) {
		for _, port := range s.shown.Ports {
			if s.users[node][port.Name] > 0 {
				callers[port.Name] = append(callers[port.Name], node)
			}
		}
	}
	return callers
}

// served is the number at which a revision serves a port of the service, if it does. Either name or number may have changed since.
func (s *service) served(content *state.Content, port link.ServicePort) (number uint16, ok bool) {
	wanted := link.Port{Protocol: port.Protocol, Number: port.Port}
	for _, listen := range content.Pod.Listens {
		switch own := link.PortOf(listen); {
		case own.Protocol != wanted.Protocol, listen.Port == spec.LeasedPort:
		case own.Covers(wanted):
			ok = true
		case wanted.Number == link.AnyPort:
			// Callers must go on reaching a port that "any" has replaced until the rollout has replaced its pods too.
			ok = ok || !slices.ContainsFunc(s.shown.Ports, func(other link.ServicePort) bool {
				return other.Port != link.AnyPort && other.Protocol == own.Protocol &&
					(other.Port == own.Number || other.Name == listen.Name)
			})
		case listen.Name == port.Name:
			return own.Number, true
		}
	}
	return wanted.Number, ok
}

// portsOf is nil for a revision that serves every port as the current one does.
func (s *service) portsOf(content *state.Content) map[string]uint16 {
	if content == s.current {
		return nil
	}
	ports, same := map[string]uint16{}, true
	for _, port := range s.shown.Ports {
		number, ok := s.served(content, port)
		if ok {
			ports[port.Name] = number
		}
		same = same && ok && number == port.Port
	}
	if same {
		return nil
	}
	return ports
}

// noPod is the endpoint of every unit that has none. It serves only for the unit's name to resolve.
var noPod = new(link.Endpoint)

// inOne lists the keys that only one of two sets has. Either may be nil.
func inOne(a, b *btree.Set[string]) (keys []string) {
	for _, pair := range [][2]*btree.Set[string]{{a, b}, {b, a}} {
		if pair[0] != nil {
			keys = append(keys, slices.DeleteFunc(pair[0].Keys(), func(key string) bool { return has(pair[1], key) })...)
		}
	}
	return keys
}

func has(set *btree.Set[string], key string) bool { return set != nil && set.Contains(key) }

// calledFrom reports whether a node has pods that connect to the service, or takes requests that wake its units by name.
func (s *service) calledFrom(node string) bool {
	ports := s.users[node]
	return s.wakesByHost() || len(ports) > 1 || len(ports) == 1 && ports[noPort] == 0
}

// listEndpoints decides which units are balanced over. An agent that has hung up has most likely left
// its machine and its pods running, so those serve on if the workload has no others.
func (s *service) listEndpoints(cluster state.View) map[string]*link.Endpoint {
	if s.shown == nil {
		return nil
	}
	endpoints, balanced := make(map[string]*link.Endpoint, len(s.pods)), false
	var lastResort []*link.Endpoint
	for id, at := range s.pods {
		endpoint := &link.Endpoint{Pod: id, Node: at.node, Address: at.address, Ports: s.portsOf(at.content), Protected: at.protected}
		endpoints[at.key] = endpoint
		switch node := state.Nodes.Get(cluster, at.node); {
		case !at.serving:
			endpoint.Started = at.started && s.scaling.wakesUnits
		case s.scaling.closing:
			endpoint.Protected = true
		case !node.Unbalanced:
			endpoint.Balanced, balanced = true, true
		case node.HungUp:
			lastResort = append(lastResort, endpoint)
		}
	}
	for _, endpoint := range lastResort {
		endpoint.Balanced = !balanced
	}
	return endpoints
}

func changedKeys(before, after map[string]*link.Endpoint) (keys []string) {
	for key, a := range after {
		b := before[key]
		if b == nil || a.Pod != b.Pod || a.Address != b.Address || a.Balanced != b.Balanced || a.Protected != b.Protected ||
			a.Started != b.Started || (a.Ports == nil) != (b.Ports == nil) || !maps.Equal(a.Ports, b.Ports) {
			keys = append(keys, key)
		}
	}
	for key := range before {
		if after[key] == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// policy resolves a live pod's listens and connects.
func (t *Table) policy(u *state.Unit) *link.Policy {
	s, content := t.services[u.WorkloadID], u.Content()
	policy := &link.Policy{WorkloadID: u.WorkloadID, Namespace: u.Workload.Namespace, Grants: s.called(content)}
	policy.MeasuresCPU = s.scaling.measuresCPU
	for _, listen := range content.Pod.WithLeases(u.Pod.Leases).Listens {
		accept := s.accept(content, link.PortOf(listen))
		accept.Lease = u.Pod.Leases[listen.Name]
		policy.Accepts = append(policy.Accepts, accept)
	}
	policy.Accepts = append(policy.Accepts, s.acceptsUnderAny(content, policy.Accepts)...)
	for _, to := range t.resolve(u.Workload, content) {
		policy.Reaches = append(policy.Reaches, link.Reach{WorkloadID: to.target.workload.ID, Port: link.PortOf(to.listen)})
		for _, alias := range to.as {
			if policy.Aliases == nil {
				policy.Aliases = map[string]string{}
			}
			policy.Aliases[strings.ToLower(alias)] = to.target.workload.ID
		}
	}
	addOutside(policy, content.Pod.Connects)
	return policy
}

// addOutside adds the connects that lead out of the cluster.
func addOutside(policy *link.Policy, connects []spec.Connect) {
	allPorts := false
	for _, connect := range connects {
		var ports []link.Port
		for _, port := range connect.Ports {
			ports = append(ports, link.Port{Protocol: port.Protocol, Number: uint16(port.Port)})
		}
		switch prefix, err := netip.ParsePrefix(connect.CIDR); {
		case err == nil:
			policy.CIDRs = append(policy.CIDRs, link.CIDR{Range: prefix, Ports: ports})
		case connect.Host != "":
			policy.Hosts = append(policy.Hosts, link.EgressHost{Host: connect.Host, Ports: ports})
		case connect.Internet:
			policy.Internet, policy.InternetPorts, allPorts = true, append(policy.InternetPorts, ports...), allPorts || ports == nil
		}
	}
	if allPorts {
		policy.InternetPorts = nil
	}
}

func (s *service) accept(content *state.Content, own link.Port) link.Accept {
	accept := link.Accept{Port: own}
	if s.shown == nil {
		return accept
	}
	for _, port := range s.shown.Ports {
		switch number, ok := s.served(content, port); {
		case !ok || !(link.Port{Protocol: port.Protocol, Number: number}).Covers(own):
		case port.IsPublic():
			return link.Accept{Port: own, AllNodes: true}
		default:
			accept.Nodes = append(accept.Nodes, s.callerNodes[port.Name]...)
		}
	}
	return accept
}

// acceptsUnderAny admits the callers of the service's numbered ports that an earlier revision serves only as any port.
func (s *service) acceptsUnderAny(content *state.Content, listed []link.Accept) (more []link.Accept) {
	if s.shown == nil || content == s.current {
		return nil
	}
	for _, port := range s.shown.Ports {
		number, ok := s.served(content, port)
		own := link.Port{Protocol: port.Protocol, Number: number}
		if ok && number != link.AnyPort && !slices.ContainsFunc(listed, func(a link.Accept) bool { return a.Port == own }) {
			more = append(more, s.accept(content, own))
		}
	}
	return more
}
