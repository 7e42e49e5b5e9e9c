package state

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// SubnetBits is the length of a node's prefix.
const SubnetBits = 22

// nextFree goes round the numbers below count from a cursor, so that a freed one is used again as late as can be.
func nextFree(cursor *int, count int, free func(int) bool) bool {
	for step := range count {
		if i := (*cursor + step) % count; free(i) {
			*cursor = i + 1
			return true
		}
	}
	return false
}

func offset(first netip.Addr, by int) netip.Addr {
	address := first.As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+uint32(by))
	return netip.AddrFrom4(address)
}

// TakeSubnet chooses the subnet of a node that is about to be added.
func (s *State) TakeSubnet() (subnet netip.Prefix, _ error) {
	taken := map[netip.Prefix]bool{}
	for _, n := range s.Nodes {
		taken[n.Subnet] = true
	}
	if !nextFree(&s.Cluster.NextSubnet, 1<<(SubnetBits-s.Cluster.Subnet.Bits()), func(i int) bool {
		subnet = netip.PrefixFrom(offset(s.Cluster.Subnet.Addr(), i<<(32-SubnetBits)), SubnetBits)
		return !taken[subnet]
	}) {
		return subnet, api.Errorf(api.Conflict, "the cluster's subnet %s has room for no more than its %d nodes; forget one first",
			s.Cluster.Subnet, len(s.Nodes))
	}
	s.SetCluster(s.Cluster)
	return subnet, nil
}

// TakeAddress chooses the stable address of a workload that is about to be added. It is never the range's first or last.
func (s *State) TakeAddress() (address netip.Addr, _ error) {
	services := s.Cluster.ServiceSubnet
	if !nextFree(&s.Cluster.NextAddress, 1<<(32-services.Bits())-2, func(i int) bool {
		address = offset(services.Addr(), i+1)
		return s.addressed[address] == nil && s.grantAt[address] == nil
	}) {
		return address, api.Errorf(api.Conflict,
			"the cluster's service subnet %s has room for no more than its %d workloads; delete one first", services, len(s.addressed))
	}
	s.SetCluster(s.Cluster)
	return address, nil
}

// WorkloadAt finds the workload that has an address, as its stable one or as a live pod's. It is nil if none has.
func (s *State) WorkloadAt(address netip.Addr) *Workload {
	if !s.Cluster.Subnet.Contains(address) {
		return s.addressed[address]
	}
	for _, n := range s.Nodes {
		if !n.Subnet.Contains(address) {
			continue
		}
		for _, u := range n.Units {
			if u.Pod.Live() && u.Pod.Status.Address == address {
				return u.Workload
			}
		}
	}
	return nil
}

// PublicOwner finds the workload whose current revision has a balanced public port. It is nil if none has.
func (s *State) PublicOwner(port spec.Port) *Workload { return s.public[port] }

// setPublic gives the public ports of a revision, if there is one, to a workload or to none.
func (s *State) setPublic(content *Content, owner *Workload) {
	if content == nil {
		return
	}
	for _, listen := range content.Pod.Listens {
		if listen.Public == nil || listen.Public.PerUnit {
			continue
		}
		if port := (spec.Port{Port: listen.Public.Port, Protocol: listen.Protocol}); owner == nil {
			delete(s.public, port)
		} else {
			s.public[port] = owner
		}
	}
}

// PortRange holds the ports that the node leases.
func (n *Node) PortRange() api.PortRange {
	if n.Host == nil || n.Host.PortRange.First < 1 || n.Host.PortRange.Last < n.Host.PortRange.First || n.Host.PortRange.Last > 65535 {
		return api.DefaultPortRange
	}
	return n.Host.PortRange
}

// Lease chooses a node's ports for a unit's next pod, by the names of its listens. It reports whether there were enough.
// A unit that stays on its node keeps its ports.
func (s *State) Lease(u *Unit, n *Node) (map[string]uint16, bool) {
	if u.Content().Leases == 0 {
		return nil, true
	}
	ports, leases, chosen := n.PortRange(), map[string]uint16{}, map[int]bool{}
	for _, listen := range u.Content().Pod.Listens {
		if listen.Public == nil || !listen.Public.PerUnit {
			continue
		}
		take := func(port int) bool {
			if !ports.Contains(port) || n.leased[uint16(port)] || chosen[port] ||
				s.public[spec.Port{Port: port, Protocol: listen.Protocol}] != nil {
				return false
			}
			leases[listen.Name], chosen[port] = uint16(port), true
			return true
		}
		kept := u.Leased.Node == n.Name && take(int(u.Leased.Ports[listen.Name]))
		if !kept && !nextFree(&n.NextPort, ports.Size(), func(i int) bool { return take(ports.First + i) }) {
			return nil, false
		}
	}
	u.Leased = Leased{Node: n.Name, Ports: leases}
	s.put(kindNode, n.Name, n)
	return leases, true
}

// Leased is the ports that a unit's latest pod had.
type Leased struct {
	Node  string            `json:"node"`
	Ports map[string]uint16 `json:"ports"`
}

// Serving is what other nodes are told of a pod. It is stored, so that a control that has just started tells them the same.
type Serving struct {
	Address netip.Addr `json:"address,omitzero"`
	Ready   bool       `json:"ready,omitzero"`
}

// SetServing stores what a node has said of a pod that listens.
func (s *State) SetServing(u *Unit, serving Serving) {
	if u.Pod.Serving != serving && len(u.Content().Pod.Listens) > 0 {
		u.Pod.Serving = serving
		s.put(kindUnit, u.ID, u)
	}
}

// Reached lists the ports that a connects entry of a workload in a namespace names, with their workload if it exists.
func (s *State) Reached(namespace string, connect spec.Connect) (target *Workload, listens []spec.Listen) {
	if n := s.Namespaces[cmp.Or(connect.Namespace, namespace)]; n != nil {
		target = n.Workloads[connect.Workload]
	}
	if target == nil {
		return nil, nil
	}
	for _, listen := range target.Current().Pod.Listens {
		if listen.Name == connect.Port.Name || listen.Port == connect.Port.Number {
			listens = append(listens, listen)
		}
	}
	return target, listens
}

// Admits reports whether a workload may connect to one of this one's ports.
func (w *Workload) Admits(listen spec.Listen, caller spec.Caller) bool {
	return caller.Namespace == w.Namespace || slices.Contains(listen.From, caller)
}

// Caller is the workload as a port's from names it.
func (w *Workload) Caller() spec.Caller { return spec.Caller{Namespace: w.Namespace, Workload: w.Name} }
