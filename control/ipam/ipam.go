// Package ipam chooses nodes' subnets, workloads' stable addresses and pods' leased ports.
package ipam

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// SubnetBits is the length of a node's prefix.
const SubnetBits = 22

// nextFree goes round the numbers below count from a cursor, so that a freed one is used again as late as can be.
// It gives the cursor for the next search, or 0 if no number is free.
func nextFree(cursor, count int, free func(int) bool) (next int) {
	for step := range count {
		if i := (cursor + step) % count; free(i) {
			return i + 1
		}
	}
	return 0
}

func offset(first netip.Addr, by int) netip.Addr {
	address := first.As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+uint32(by))
	return netip.AddrFrom4(address)
}

// TakeSubnet chooses the subnet of a node that is about to be added.
func TakeSubnet(tx *state.Tx) (subnet netip.Prefix, _ error) {
	cluster, taken := tx.Cluster(), map[netip.Prefix]bool{}
	for _, n := range state.Nodes.All(tx) {
		taken[n.Subnet] = true
	}
	next := nextFree(cluster.NextSubnet, 1<<(SubnetBits-cluster.Subnet.Bits()), func(i int) bool {
		subnet = netip.PrefixFrom(offset(cluster.Subnet.Addr(), i<<(32-SubnetBits)), SubnetBits)
		return !taken[subnet]
	})
	if next == 0 {
		return subnet, api.Errorf(api.Conflict, "the cluster's subnet %s has room for no more than its %d nodes; forget one first",
			cluster.Subnet, len(taken))
	}
	tx.UpdateCluster(func(c *record.Cluster) { c.NextSubnet = next })
	return subnet, nil
}

// TakeWorkloadAddress chooses the stable address of a workload that is about to be added: that of the last with its key, if it can.
func TakeWorkloadAddress(tx *state.Tx, key string) (netip.Addr, error) {
	if address, reserved := tx.TakeReservedAddress(key); reserved {
		return address, nil
	}
	return TakeAddress(tx)
}

// TakeAddress chooses a new stable address, for a workload or a grant. It is never the range's first or last.
// Only when no other is left does it take a deleted workload's, and then the one that has been reserved the longest.
func TakeAddress(tx *state.Tx) (address netip.Addr, _ error) {
	services := tx.Cluster().ServiceSubnet
	next := nextFree(tx.Cluster().NextAddress, 1<<(32-services.Bits())-2, func(i int) bool {
		address = offset(services.Addr(), i+1)
		return tx.WorkloadAt(address) == nil && tx.GrantAt(address) == nil && !tx.IsReserved(address)
	})
	if next != 0 {
		tx.UpdateCluster(func(c *record.Cluster) { c.NextAddress = next })
		return address, nil
	}
	if address, reserved := tx.TakeReservedAddress(oldestReservation(tx.View)); reserved {
		return address, nil
	}
	return address, api.Errorf(api.Conflict,
		"the cluster's service subnet %s has room for no more than its %d workloads; delete one first", services, state.Workloads.Len(tx))
}

func oldestReservation(v state.View) (oldest string) {
	var since time.Time
	for key, reserved := range state.ReservedAddresses.All(v) {
		if oldest == "" || reserved.Since.Before(since) {
			oldest, since = key, reserved.Since
		}
	}
	return oldest
}

// Lease chooses a node's ports for a unit's next pod, by the names of its listens. It reports whether there were enough.
// A unit that stays on its node keeps its ports.
func Lease(tx *state.Tx, u *state.Unit, node string) (leases map[string]uint16, enough bool) {
	if u.Content().Leases == 0 {
		return nil, true
	}
	n := state.Nodes.Get(tx, node)
	ports, cursor, chosen := n.PortRange(), n.NextPort, map[int]bool{}
	leases = map[string]uint16{}
	listens := u.Content().Pod.Listens
	for _, listen := range listens {
		if !listen.TakesLease() {
			continue
		}
		sharers := slices.DeleteFunc(slices.Clone(listens), func(other spec.Listen) bool {
			return other.Name != listen.Name && (!other.IsLeased() || other.Public.SamePortAs != listen.Name)
		})
		take := func(port int) bool {
			if !ports.Contains(port) || tx.Leased(node, uint16(port)) || chosen[port] ||
				slices.ContainsFunc(sharers, func(sharer spec.Listen) bool { return clashes(tx.View, listens, sharer, port) }) {
				return false
			}
			for _, sharer := range sharers {
				leases[sharer.Name] = uint16(port)
			}
			chosen[port] = true
			return true
		}
		if u.Leased.Node == node && take(int(u.Leased.Ports[listen.Name])) {
			continue
		}
		cursor = nextFree(cursor, ports.Size(), func(i int) bool { return take(ports.First + i) })
		if cursor == 0 {
			return nil, false
		}
	}
	if cursor != n.NextPort {
		tx.UpdateNode(node, func(n *record.Node) { n.NextPort = cursor })
	}
	return leases, true
}

// clashes reports whether a number is in use for an entry's protocol: as a balanced public port, or in the pod that would listen on it.
func clashes(v state.View, listens []spec.Listen, listen spec.Listen, port int) bool {
	inPod := func(other spec.Listen) bool { return int(other.Port) == port && other.Protocol == listen.Protocol }
	return v.PublicOwner(spec.Port{Port: port, Protocol: listen.Protocol}) != nil ||
		listen.Port == spec.LeasedPort && slices.ContainsFunc(listens, inPod)
}
