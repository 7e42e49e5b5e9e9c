package nft

import (
	"errors"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The kernel forgets a UDP flow after 30 seconds of silence, and with it the way back for a late answer. Zero keeps its own
// flows for longer. It does so for only some new ones a second, or a pod that sends each datagram from a new port would run out of flows.
const (
	udpTimeoutName = "udp_timeout"
	setUDPRate     = "udp_rate"
	// udpTimeoutSeconds is what RFC 4787 recommends for a NAT.
	udpTimeoutSeconds           = 5 * 60
	longFlowRate, longFlowBurst = 5, 200
)

const noUDPTimeout = "this kernel has no CONFIG_NF_CONNTRACK_TIMEOUT, so a UDP answer that takes more than 30 seconds is dropped; " +
	"raise net.netfilter.nf_conntrack_udp_timeout if that matters"

// extendUDPTimeout fills the chain that new flows pass. It is a transaction of its own, since pods need the rest where it fails.
func (t *Table) extendUDPTimeout() error {
	unreplied, unrepliedErr := readNumber("/proc/sys/net/netfilter/nf_conntrack_udp_timeout")
	replied, repliedErr := readNumber("/proc/sys/net/netfilter/nf_conntrack_udp_timeout_stream")
	if err := errors.Join(unrepliedErr, repliedErr); err != nil {
		return err
	}
	t.conn.AddObj(&nftables.NamedObj{Table: t.table, Name: udpTimeoutName, Type: nftables.ObjTypeCtTimeout, Obj: &expr.CtTimeout{
		L3Proto: unix.NFPROTO_IPV4, L4Proto: unix.IPPROTO_UDP, Policy: expr.CtStatePolicyTimeout{
			expr.CtStateUDPUNREPLIED: uint32(max(unreplied, udpTimeoutSeconds)),
			expr.CtStateUDPREPLIED:   uint32(max(replied, udpTimeoutSeconds)),
		},
	}})
	withinRate := update(setUDPRate, &expr.Limit{Rate: longFlowRate, Unit: expr.LimitTimeSecond, Burst: longFlowBurst})
	extend := clause{&expr.Objref{Type: int(nftables.ObjTypeCtTimeout), Name: udpTimeoutName}}
	fromCluster := source.within(t.config.Ranges.Pods)
	rule := builder{t.conn.Conn, t.table}.chain(udpTimeoutName)
	rule(confirmed, returnToCaller)
	rule(udp, port.is(0, 53), returnToCaller) // resolvers give up much sooner
	rule(fromCluster, source(first), withinRate, extend)
	rule(not(fromCluster), destination(first), withinRate, extend)
	err := t.conn.commit()
	t.lacksUDPTimeout = errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP)
	if t.lacksUDPTimeout {
		return nil
	}
	return err
}
