package nft

import (
	"net/netip"

	"github.com/google/nftables/expr"

	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	setProxyPorts   = "proxy_ports"
	setProxyTargets = "proxy_targets"
)

// proxyPart makes the proxy's ports public ones to pods, whose flows are then translated to this node's proxy.
func proxyPart(ports []uint16, subnet netip.Prefix) part {
	p := newPart()
	for _, number := range ports {
		port := link.Port{Protocol: spec.TCP, Number: number}
		p.addFrontend(Frontend{Port: port}, Targets{Balanced: []netip.AddrPort{netip.AddrPortFrom(podnet.Gateway(subnet), number)}})
		p.add(setBalancedPorts, portKey(port))
		p.add(setProxyPorts, portKey(port))
	}
	return p
}

// confineProxy adds to the output hook that the proxy opens connections only to the ports behind host names.
func (b builder) confineProxy(output chain, user uint32) {
	rule := b.chain("from_proxy")
	// Only a connection's own socket sends such a segment, and the kernel may have stopped tracking it.
	rule(tcp, not(syn), returnToCaller)
	rule(tcp, in(setProxyTargets, destination, port), returnToCaller)
	rule(reject)
	output(not(established), meta(expr.MetaKeySKUID).is(native(user)...), jump("from_proxy"))
}
