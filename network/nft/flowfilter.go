package nft

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ti-mo/conntrack"

	"github.com/zero/zero/internal/addresses"
	"github.com/zero/zero/network/egress"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

// flowFilter picks the stale flows out of a dump.
type flowFilter struct {
	*staleFlows
	config Config
	own    map[netip.Addr]bool
	// targets holds where the flows of each changed frontend may still go.
	targets map[Frontend]map[netip.AddrPort]bool
	pods    map[netip.Addr]*Pod
	// public holds the part behind each public port.
	public map[link.Port]part
	// services holds the parts of services, by their stable address.
	services map[netip.Addr]part
	hosts    part
	// lookUps are by pod id.
	lookUps map[string][]egress.LookUp
}

// newFlowFilter comes after the dump, so that it spares the flows that a change has allowed meanwhile.
func (t *Table) newFlowFilter(stale *staleFlows, own map[netip.Addr]bool) flowFilter {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	f := flowFilter{
		staleFlows: stale, config: t.config, own: own, targets: map[Frontend]map[netip.AddrPort]bool{}, pods: map[netip.Addr]*Pod{},
		public: map[link.Port]part{}, services: map[netip.Addr]part{}, hosts: t.parts[partName{kind: "hosts"}],
	}
	for frontend := range stale.frontends {
		f.targets[frontend] = map[netip.AddrPort]bool{}
	}
	for _, p := range t.parts {
		if p.pod != nil {
			f.pods[p.pod.Address] = p.pod
		}
		for frontend, targets := range p.frontends {
			if frontend.Address.IsValid() {
				f.services[frontend.Address] = p
			} else {
				f.public[frontend.Port] = p
			}
			if stale.frontends[frontend] {
				maps.Copy(f.targets[frontend], targets.all())
			}
		}
	}
	return f
}

func (f flowFilter) isStale(sent, reply conntrack.Tuple) bool {
	from, to := sent.IP.SourceAddress, sent.IP.DestinationAddress
	port := portOf(sent.Proto.Protocol, sent.Proto.DestinationPort)
	target := netip.AddrPortFrom(reply.IP.SourceAddress, reply.Proto.SourcePort)
	// A pod may reach a public port at an address that is not the node's own.
	viaPublic := to != target.Addr() && !f.config.Ranges.Services.Contains(to) && f.config.Ranges.Pods.Contains(target.Addr())
	switch {
	case f.freed[from] || f.freed[target.Addr()]:
		return true
	case f.narrowed[from] && f.pods[from] != nil && !f.allows(f.pods[from], to, port, viaPublic):
		return true
	case viaPublic && (f.closed[port] || f.closed[link.Port{}]) && !f.leadsTo(port, target.Addr()):
		return true
	}
	frontend := Frontend{Address: to, Port: port}
	if f.own[to] || viaPublic {
		frontend.Address = netip.Addr{}
	}
	anyPort := Frontend{Address: to, Port: link.Port{Protocol: port.Protocol, Number: link.AnyPort}}
	if _, numbered := f.services[to].frontends[frontend]; !numbered && f.frontends[anyPort] {
		frontend, target = anyPort, netip.AddrPortFrom(target.Addr(), link.AnyPort)
	}
	allowed, changed := f.targets[frontend]
	return changed && !allowed[target]
}

// leadsTo reports whether a public port is still that of a pod, or of its service.
// A connection that was held, or that a pod has to the proxy, goes on through the node's own address while the port is open.
func (f flowFilter) leadsTo(public link.Port, pod netip.Addr) bool {
	p, open := f.public[public]
	if pod == podnet.Gateway(f.config.Subnet) {
		return open
	}
	return p.has(setOwners, pod) || p.pod != nil && p.pod.Address == pod || f.pods[pod] != nil && f.pods[pod].NoPolicy
}

// allows judges a pod's open flow as the chain from_pod would a new one.
func (f flowFilter) allows(pod *Pod, to netip.Addr, port link.Port, viaPublic bool) bool {
	if !viaPublic && (f.config.Ranges.Services.Contains(to) || f.config.Ranges.Pods.Contains(to)) {
		return to == podnet.Gateway(f.config.Subnet) || slices.ContainsFunc(pod.Reaches, func(r Reach) bool {
			return r.Port.Covers(port) && (r.Service == to || f.services[r.Service].has(setOwners, to))
		})
	}
	inRange := func(c link.CIDR) bool {
		return c.Range.Contains(to) && (len(c.Ports) == 0 || slices.Contains(c.Ports, port))
	}
	behindPort := func(r Reach) bool { return port == link.Port{Protocol: r.Port.Protocol, Number: r.Public} }
	isNode := f.hosts.has(setHosts, to)
	internet := pod.Internet && (len(pod.InternetPorts) == 0 || slices.Contains(pod.InternetPorts, port))
	return pod.NoPolicy || slices.ContainsFunc(pod.CIDRs, inRange) || viaPublic && slices.ContainsFunc(pod.Reaches, behindPort) ||
		internet && addresses.IsPublic(to) && (viaPublic || !isNode) ||
		!viaPublic && !isNode && egress.KeepsFlow(pod.Hosts, f.lookUps[pod.ID], to, port)
}
