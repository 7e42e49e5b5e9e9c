package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/zero/zero/network/egress"
	"github.com/zero/zero/schemas/link"
)

const (
	namesTable       = "zero_names"
	setLookedUp      = "looked_up"
	setLookedUpPorts = "looked_up_ports"
	// lookedUpMark is the bit by which the table of names tells the main one that a pod has looked its destination up.
	lookedUpMark uint32 = 1 << 26
)

// Names is the table of the addresses that pods have looked up. It opens nothing by itself: it marks packets, and the main table decides.
// As with the guard, the kernel ties it to this process, so no address stays open after the process that would close it.
// The zero value is ready for use by one goroutine, and has no table until something is open.
type Names struct {
	conn *connection
	sets map[string]*nftables.Set
	pods map[netip.Addr]map[egress.Opening]bool
}

// Set is an egress.Firewall. It keeps the map.
func (n *Names) Set(pod netip.Addr, openings map[egress.Opening]bool) error {
	if n.pods == nil {
		n.pods = map[netip.Addr]map[egress.Opening]bool{}
	}
	before := n.pods[pod]
	n.pods[pod] = openings
	if len(openings) == 0 {
		delete(n.pods, pod)
	}
	var err error
	switch {
	case n.conn != nil:
		err = errors.Join(n.queue(pod, before, openings, n.conn.SetDeleteElements), n.queue(pod, openings, before, n.conn.SetAddElements),
			n.conn.commit())
	case len(n.pods) > 0:
		err = n.create()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("writing the nftables table %q: %w", namesTable, err), n.Close())
	}
	return nil
}

// Close removes the table.
func (n *Names) Close() error {
	conn := n.conn
	if conn == nil {
		return nil
	}
	n.conn = nil
	return conn.Close()
}

func (n *Names) create() (err error) {
	n.conn, err = connect()
	if err != nil {
		return err
	}
	table, err := addOwnedTable(n.conn, namesTable)
	if err != nil {
		return err
	}
	address := nftables.TypeIPAddr
	n.sets = map[string]*nftables.Set{
		setLookedUp: {Table: table, Name: setLookedUp, ID: 1, KeyType: nftables.MustConcatSetType(address, address)},
		setLookedUpPorts: {Table: table, Name: setLookedUpPorts, ID: 2,
			KeyType: nftables.MustConcatSetType(address, address, nftables.TypeInetProto, nftables.TypeInetService)},
	}
	err = errors.Join(n.conn.AddSet(n.sets[setLookedUp], nil), n.conn.AddSet(n.sets[setLookedUpPorts], nil))

	// The main table's chain admit runs between these two.
	b := builder{n.conn.Conn, table}
	rule := b.hook("before_admit", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, admitPriority-1)
	rule(established, accept)
	rule(fromPod, in(setLookedUp, source, destination), setBit(lookedUpMark), accept)
	rule(fromPod, in(setLookedUpPorts, source, destination, protocol, port), setBit(lookedUpMark), accept)
	rule = b.hook("after_admit", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, admitPriority+1)
	rule(mark.has(lookedUpMark), fromPod, clearBit(lookedUpMark))

	for pod, openings := range n.pods {
		err = errors.Join(err, n.queue(pod, openings, nil, n.conn.SetAddElements))
	}
	return errors.Join(err, n.conn.commit())
}

// queue sends those of a pod's openings that some others lack.
func (n *Names) queue(pod netip.Addr, openings, others map[egress.Opening]bool,
	send func(*nftables.Set, []nftables.SetElement) error) error {
	bySet := map[string][]nftables.SetElement{}
	for opening := range openings {
		if others[opening] {
			continue
		}
		set, key := setLookedUp, addressKey(pod)+addressKey(opening.Address)
		if opening.Port != (link.Port{}) {
			set, key = setLookedUpPorts, key+portKey(opening.Port)
		}
		bySet[set] = append(bySet[set], nftables.SetElement{Key: []byte(key)})
	}
	for set, items := range bySet {
		for chunk := range slices.Chunk(items, elementsPerMessage) {
			if err := send(n.sets[set], chunk); err != nil {
				return err
			}
		}
	}
	return nil
}
