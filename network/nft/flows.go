package nft

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/spec"
)

// staleFlows says which tracked flows a change has made wrong. Rules see only a flow's first packet.
type staleFlows struct {
	// fronts holds the targets that each changed UDP front's flows may still have.
	fronts map[Front]map[netip.AddrPort]bool
	// gone holds pods' addresses, whose next holders must inherit nothing.
	gone map[netip.Addr]bool
	// revoked holds the keys that have left the set of reaches.
	revoked map[string]bool
	// orphans means that pods may have gone unseen.
	orphans bool
}

func (s *staleFlows) note(old, next part) {
	if s.fronts == nil {
		s.fronts, s.gone, s.revoked = map[Front]map[netip.AddrPort]bool{}, map[netip.Addr]bool{}, map[string]bool{}
	}
	for _, fronts := range []map[Front]Targets{old.fronts, next.fronts} {
		for front := range fronts {
			if front.Port.Protocol != spec.UDP {
				continue
			}
			// A new front counts too: flows that came before it were tracked as going nowhere.
			_, existed := old.fronts[front]
			was, now := old.fronts[front].all(), next.fronts[front].all()
			if !existed || s.fronts[front] != nil || !maps.Equal(was, now) {
				s.fronts[front] = now
			}
		}
	}
	switch {
	case old.pod == nil:
	case next.pod == nil || next.pod.Address != old.pod.Address:
		s.gone[old.pod.Address] = true
	default:
		for e := range old.elements {
			if _, kept := next.elements[e]; !kept && e.set == setReaches {
				s.revoked[e.key] = true
			}
		}
	}
}

func (t Targets) all() map[netip.AddrPort]bool {
	all := map[netip.AddrPort]bool{}
	for _, target := range slices.Concat(t.Balanced, t.Kept) {
		all[target] = true
	}
	return all
}

func (t *Table) clearFlows() error {
	if s := t.stale; !s.orphans && len(s.fronts)+len(s.gone)+len(s.revoked) == 0 {
		return nil
	}
	own, err := ownAddresses()
	if err != nil {
		return err
	}
	flows, err := t.tracker.Dump(nil)
	if err != nil {
		return fmt.Errorf("listing tracked connections: %w", err)
	}
	for _, flow := range flows {
		if !t.isStale(flow.TupleOrig, flow.TupleReply, own) {
			continue
		}
		err := t.tracker.Delete(conntrack.Flow{TupleOrig: flow.TupleOrig, TupleReply: flow.TupleReply, Zone: flow.Zone})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("clearing a tracked connection: %w", err)
		}
	}
	t.stale = staleFlows{}
	return nil
}

func (t *Table) isStale(sent, reply conntrack.Tuple, own map[netip.Addr]bool) bool {
	from, to := sent.IP.SourceAddress, sent.IP.DestinationAddress
	target := netip.AddrPortFrom(reply.IP.SourceAddress, reply.Proto.SourcePort)
	if t.isGone(from) || t.isGone(target.Addr()) {
		return true
	}
	front := Front{Address: to, Port: portOf(sent.Proto.Protocol, sent.Proto.DestinationPort)}
	for _, owner := range inForce(t.claims[element{setOwners, addressKey(to)}]) {
		if t.stale.revoked[addressKey(from)+owner+portKey(front.Port)] {
			return true
		}
	}
	if own[to] {
		front.Address = netip.Addr{}
	}
	allowed, changed := t.stale.fronts[front]
	return changed && !allowed[target]
}

func (t *Table) isGone(address netip.Addr) bool {
	if subnet := t.config.Subnet; t.stale.orphans && subnet.Contains(address) && address != podnet.Gateway(subnet) {
		if key := addressKey(address); t.claims[element{setHairpin, key + key}] == nil {
			return true
		}
	}
	return t.stale.gone[address]
}

func ownAddresses() (map[netip.Addr]bool, error) {
	addresses, err := net.InterfaceAddrs()
	own := map[netip.Addr]bool{}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own[prefix.Addr()] = true
		}
	}
	return own, err
}
