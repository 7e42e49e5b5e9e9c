package nft

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Rules see only a flow's first packet, so a change must also delete the tracked flows that it has made wrong.
// Finding them takes a dump of the whole conntrack table, which is why ClearFlows does it and Apply does not.

// staleFlows says which flows to delete.
type staleFlows struct {
	// frontends holds the UDP frontends whose targets have changed.
	frontends map[Frontend]bool
	// revoked holds the keys that have left the set of reaches.
	revoked map[string]bool
	// freed holds the addresses of pods that are gone. The next pod there must inherit no flow.
	freed map[netip.Addr]bool
	// cleared is closed once the flows are deleted.
	cleared chan struct{}
}

func newStaleFlows() *staleFlows {
	return &staleFlows{map[Frontend]bool{}, map[string]bool{}, map[netip.Addr]bool{}, make(chan struct{})}
}

func (s *staleFlows) reroutes() bool { return len(s.frontends)+len(s.revoked) > 0 }
func (s *staleFlows) isEmpty() bool  { return !s.reroutes() && len(s.freed) == 0 }

// mark adds what replacing a part makes stale.
func (s *staleFlows) mark(old, next part) {
	for _, frontends := range []map[Frontend]Targets{old.frontends, next.frontends} {
		for frontend := range frontends {
			// A new frontend counts too: flows that came before it were tracked as going nowhere.
			was, existed := old.frontends[frontend]
			if frontend.Port.Protocol == spec.UDP && (!existed || !maps.Equal(was.all(), next.frontends[frontend].all())) {
				s.frontends[frontend] = true
			}
		}
	}
	switch {
	case old.pod == nil:
	case next.pod == nil || next.pod.Address != old.pod.Address:
		s.freed[old.pod.Address] = true
	default:
		for e := range old.elements {
			if _, kept := next.elements[e]; !kept && e.set == setReaches {
				s.revoked[e.key] = true
			}
		}
	}
}

// markUnadopted frees every address of a subnet but those of adopted pods. An earlier process may have left flows of any of them.
func (s *staleFlows) markUnadopted(subnet netip.Prefix, pods map[string]*Pod) {
	for address := podnet.Gateway(subnet).Next(); subnet.Contains(address); address = address.Next() {
		s.freed[address] = true
	}
	for _, pod := range pods {
		if pod != nil && pod.Adopted {
			delete(s.freed, pod.Address)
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

// queueStale hands the marks over to ClearFlows, once the kernel has the rules that they follow from.
func (t *Table) queueStale() {
	if t.marked.isEmpty() {
		return
	}
	maps.Copy(t.queued.frontends, t.marked.frontends)
	maps.Copy(t.queued.revoked, t.marked.revoked)
	maps.Copy(t.queued.freed, t.marked.freed)
	t.marked = newStaleFlows()
	loop.Wake(t.stale)
}

// Stale says that ClearFlows has work.
func (t *Table) Stale() <-chan struct{} { return t.stale }

// Cleared gives a channel that is closed once no flow is left that the changes so far have made stale.
func (t *Table) Cleared() <-chan struct{} {
	return t.lastToClear(func(s *staleFlows) bool { return !s.isEmpty() })
}

// Rerouted is like Cleared, but leaves out the flows of pods that are gone.
func (t *Table) Rerouted() <-chan struct{} { return t.lastToClear((*staleFlows).reroutes) }

// AddressCleared is like Cleared, but only for the flows of earlier pods at one address.
func (t *Table) AddressCleared(address netip.Addr) <-chan struct{} {
	return t.lastToClear(func(s *staleFlows) bool { return s.freed[address] })
}

func (t *Table) lastToClear(matters func(*staleFlows) bool) <-chan struct{} {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, s := range []*staleFlows{t.queued, t.clearing} {
		if s != nil && matters(s) {
			return s.cleared
		}
	}
	done := make(chan struct{})
	close(done)
	return done
}

// ClearFlows deletes stale flows. One goroutine may call it while another uses the table. After an error, call it again.
func (t *Table) ClearFlows() error {
	t.mutex.Lock()
	if t.clearing == nil {
		t.clearing, t.queued = t.queued, newStaleFlows()
	}
	stale := t.clearing
	t.mutex.Unlock()
	if !stale.isEmpty() {
		if err := t.deleteFlows(stale); err != nil {
			return err
		}
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.clearing = nil
	close(stale.cleared)
	if !t.queued.isEmpty() {
		loop.Wake(t.stale)
	}
	return nil
}

func (t *Table) deleteFlows(stale *staleFlows) error {
	own, err := links.OwnAddresses()
	if err != nil {
		return err
	}
	flows, err := t.tracker.Dump(nil)
	if err != nil {
		return fmt.Errorf("listing tracked connections: %w", err)
	}
	filter := t.newFlowFilter(stale, own)
	for _, flow := range flows {
		if !filter.isStale(flow.TupleOrig, flow.TupleReply) {
			continue
		}
		err := t.tracker.Delete(conntrack.Flow{TupleOrig: flow.TupleOrig, TupleReply: flow.TupleReply, Zone: flow.Zone})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("clearing a tracked connection: %w", err)
		}
	}
	return nil
}

// flowFilter picks the stale flows out of a dump.
type flowFilter struct {
	ranges     link.Ranges
	own, freed map[netip.Addr]bool
	// targets holds where the flows of each changed frontend may still go.
	targets map[Frontend]map[netip.AddrPort]bool
	revoked map[string]bool
	// services gives, by the key of a unit's or a service's address, the service's own.
	services map[string]string
}

// newFlowFilter comes after the dump, so that it spares the flows that a change has allowed meanwhile.
func (t *Table) newFlowFilter(stale *staleFlows, own map[netip.Addr]bool) flowFilter {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	f := flowFilter{t.config.Ranges, own, stale.freed, map[Frontend]map[netip.AddrPort]bool{}, map[string]bool{}, map[string]string{}}
	for frontend := range stale.frontends {
		f.targets[frontend] = map[netip.AddrPort]bool{}
	}
	for _, p := range t.parts {
		for frontend, targets := range p.frontends {
			if stale.frontends[frontend] {
				maps.Copy(f.targets[frontend], targets.all())
			}
		}
	}
	for key := range stale.revoked {
		if t.wanted[element{setReaches, key}] == nil {
			f.revoked[key] = true
		}
	}
	if len(f.revoked) > 0 {
		for e, values := range t.wanted {
			if e.set == setOwners {
				f.services[e.key] = effective(values)[0]
			}
		}
	}
	return f
}

func (f flowFilter) isStale(sent, reply conntrack.Tuple) bool {
	from, to := sent.IP.SourceAddress, sent.IP.DestinationAddress
	target := netip.AddrPortFrom(reply.IP.SourceAddress, reply.Proto.SourcePort)
	if f.freed[from] || f.freed[target.Addr()] {
		return true
	}
	frontend := Frontend{Address: to, Port: portOf(sent.Proto.Protocol, sent.Proto.DestinationPort)}
	if service, ok := f.services[addressKey(to)]; ok && f.revoked[addressKey(from)+service+portKey(frontend.Port)] {
		return true
	}
	// A pod may reach a public port at an address that is not the node's own.
	if f.own[to] || to != target.Addr() && !f.ranges.Services.Contains(to) && f.ranges.Pods.Contains(target.Addr()) {
		frontend.Address = netip.Addr{}
	}
	allowed, changed := f.targets[frontend]
	return changed && !allowed[target]
}
