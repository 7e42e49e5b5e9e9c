package nft

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Pods share the kernel's table of flows and the resolver's socket. These rules keep each pod to its part.
const (
	setFlows  = "flows"
	setAskers = "askers"

	flowsMaxFile = "/proc/sys/net/netfilter/nf_conntrack_max"
	// The kernel counts flows by walking a list of them, so each pod's are dealt at random over many short ones.
	flowLists = 256

	// maxQueries a second is twice what the resolver answers, so that a pod is refused before it is ignored.
	maxQueries = 4000
	// maxQueryBytes is more than the resolver reads of a datagram.
	maxQueryBytes = 1500
)

func defaultShare() int {
	size, _ := readNumber(flowsMaxFile)
	if size <= 0 { // the table has no bound, or its module is yet to be loaded
		size = 1 << 18
	}
	return size / 4
}

// overShare counts a flow at its first packet, and matches if the list that it falls in is full.
func overShare(share int) clause {
	const confirmed = 1 << 3 // IPS_CONFIRMED: a flow that has had no answer stays fresh, and must count once
	full := &expr.Connlimit{Count: uint32(max(share/flowLists, 1)), Flags: expr.NFT_CONNLIMIT_F_INV}
	return slices.Concat(not(tracked(expr.CtKeySTATUS).has(confirmed)), assign(slotKey, random(flowLists)(first)), load(first, source, meta(slotKey)),
		clause{&expr.Dynset{SrcRegKey: first, SetName: setFlows, Operation: unix.NFT_DYNSET_OP_ADD, Exprs: []expr.Any{full}}})
}

// queries drops a flood before it fills the socket, where it would crowd other pods' queries out.
func (b builder) queries() {
	rule := b.chain("queries")
	rule(payload(expr.PayloadBaseTransportHeader, 4, 2).compare(expr.CmpOpGt, []byte{maxQueryBytes >> 8, maxQueryBytes & 0xff}), drop)
	rule(source(first), update(setAskers, &expr.Limit{Rate: maxQueries, Unit: expr.LimitTimeSecond, Burst: maxQueries, Over: true}), drop)
}
