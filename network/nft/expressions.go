package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/schemas/link"
)

// A clause is a match or an action. Clauses keep to forms that the nft command can print.
type clause = []expr.Any

// A field loads up to four bytes of a packet into a register.
type field func(register uint32) clause

const first = unix.NFT_REG32_00

func meta(key expr.MetaKey) field {
	return func(register uint32) clause { return clause{&expr.Meta{Key: key, Register: register}} }
}

func payload(base expr.PayloadBase, offset, length uint32) field {
	return func(register uint32) clause {
		return clause{&expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: length}}
	}
}

func tracked(key expr.CtKey) field {
	return func(register uint32) clause { return clause{&expr.Ct{Key: key, Register: register}} }
}

func random(modulus uint32) field {
	return func(register uint32) clause {
		return clause{&expr.Numgen{Register: register, Modulus: modulus, Type: unix.NFT_NG_RANDOM}}
	}
}

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// rewritten is the field & mask ^ xor.
func (f field) rewritten(mask, xor []byte) field {
	return func(register uint32) clause {
		return append(f(register),
			&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: mask, Xor: xor})
	}
}

func (f field) masked(mask ...byte) field { return f.rewritten(mask, make([]byte, len(mask))) }

func (f field) compare(op expr.CmpOp, value []byte) clause {
	return append(f(first), &expr.Cmp{Op: op, Register: first, Data: value})
}

func (f field) is(value ...byte) clause    { return f.compare(expr.CmpOpEq, value) }
func (f field) isNot(value ...byte) clause { return f.compare(expr.CmpOpNeq, value) }
func (f field) has(bits uint32) clause     { return f.masked(native(bits)...).isNot(0, 0, 0, 0) }

func (f field) within(prefix netip.Prefix) clause {
	return f.masked(net.CIDRMask(prefix.Bits(), 32)...).is(prefix.Masked().Addr().AsSlice()...)
}

// not inverts a clause that ends in a comparison or a lookup.
func not(c clause) clause {
	c = slices.Clone(c)
	switch last := c[len(c)-1].(type) {
	case *expr.Cmp:
		c[len(c)-1] = &expr.Cmp{Op: last.Op ^ expr.CmpOpNeq, Register: last.Register, Data: last.Data}
	case *expr.Lookup:
		c[len(c)-1] = &expr.Lookup{SourceRegister: last.SourceRegister, SetName: last.SetName, Invert: true}
	}
	return c
}

func load(register uint32, fields ...field) (c clause) {
	for i, f := range fields {
		c = append(c, f(register+uint32(i))...)
	}
	return c
}

func in(set string, fields ...field) clause {
	return append(load(first, fields...), &expr.Lookup{SourceRegister: first, SetName: set})
}

func mapped(set string, fields ...field) clause {
	return append(load(first, fields...), &expr.Lookup{SourceRegister: first, SetName: set, DestRegister: first, IsDestRegSet: true})
}

// update adds or renews the key in the first registers, and runs that element's own statement.
func update(set string, statement expr.Any) clause {
	return clause{&expr.Dynset{SrcRegKey: first, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{statement}}}
}

func assign(key expr.MetaKey, value clause) clause {
	return append(value, &expr.Meta{Key: key, SourceRegister: true, Register: first})
}

func setMark(value clause) clause { return assign(expr.MetaKeyMARK, value) }

func constant(value []byte) clause { return clause{&expr.Immediate{Register: first, Data: value}} }

func verdict(kind expr.VerdictKind, chain string) clause {
	return clause{&expr.Verdict{Kind: kind, Chain: chain}}
}

func destinationIs(routeType uint32) clause {
	return clause{&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true}, &expr.Cmp{Register: first, Data: native(routeType)}}
}

func jump(chain string) clause { return verdict(expr.VerdictJump, chain) }
func goTo(chain string) clause { return verdict(expr.VerdictGoto, chain) }

var (
	source      = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	destination = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	protocol    = meta(expr.MetaKeyL4PROTO)
	ipProtocol  = payload(expr.PayloadBaseNetworkHeader, 9, 1) // nft 1.0.6 cannot load the other into an interval
	port        = payload(expr.PayloadBaseTransportHeader, 2, 2)
	mark        = meta(expr.MetaKeyMARK)
	inLink      = meta(expr.MetaKeyIIFNAME)
	outLink     = meta(expr.MetaKeyOIFNAME)

	ipv4        = meta(expr.MetaKeyNFPROTO).is(unix.NFPROTO_IPV4)
	tcp         = protocol.is(unix.IPPROTO_TCP)
	udp         = protocol.is(unix.IPPROTO_UDP)
	established = tracked(expr.CtKeySTATE).has(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
	related     = tracked(expr.CtKeySTATE).has(expr.CtStateBitRELATED)
	newFlow     = tracked(expr.CtKeySTATE).has(expr.CtStateBitNEW)
	translated  = tracked(expr.CtKeySTATUS).has(1 << 5) // IPS_DST_NAT
	// confirmed holds after a flow's first packet, whereas it stays new until it has had an answer.
	confirmed = tracked(expr.CtKeySTATUS).has(1 << 3) // IPS_CONFIRMED

	// A name with no closing NUL is a prefix.
	fromPod  = inLink.is([]byte(podLinks)...)
	toPod    = outLink.is([]byte(podLinks)...)
	fromMesh = inLink.is([]byte(meshLink + "\x00")...)
	toMesh   = outLink.is([]byte(meshLink + "\x00")...)
	fromSelf = inLink.is([]byte("lo\x00")...)

	toSelf      = destinationIs(unix.RTN_LOCAL)
	toBroadcast = destinationIs(unix.RTN_BROADCAST)
	// quotedDestination is that of the packet which an ICMP error is about.
	quotedDestination = payload(expr.PayloadBaseTransportHeader, 8+16, 4)

	// spoofed means that the route back to the source is not by the link that the packet came in on.
	spoofed = clause{
		&expr.Fib{Register: first, FlagSADDR: true, FlagIIF: true, ResultOIF: true},
		&expr.Cmp{Register: first, Data: native(0)},
	}

	accept         = verdict(expr.VerdictAccept, "")
	drop           = verdict(expr.VerdictDrop, "")
	returnToCaller = verdict(expr.VerdictReturn, "")
	reject         = goTo("refuse")

	syn      = payload(expr.PayloadBaseTransportHeader, 13, 1).masked(0x02).isNot(0)
	clampMSS = clause{
		&expr.Rt{Register: first, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: first, DestRegister: first, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: first, Type: 2, Offset: 2, Len: 2, Op: expr.ExthdrOpTcpopt},
	}
)

var (
	tagged = payload(expr.PayloadBaseNetworkHeader, 1, 1).masked(0xfc).is(link.BalancedTOS)
	tag    = append(payload(expr.PayloadBaseNetworkHeader, 0, 2).rewritten([]byte{0xff, 0x03}, []byte{0, link.BalancedTOS})(first),
		&expr.Payload{
			OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseNetworkHeader,
			Len: 2, CsumType: expr.CsumTypeInet, CsumOffset: 10,
		})
)

// builder queues one table's chains. A chain comes after those that it jumps to.
type builder struct {
	conn  *nftables.Conn
	table *nftables.Table
}

// chain adds rules to one chain.
type chain func(clauses ...clause)

func (b builder) add(c *nftables.Chain) chain {
	c.Table = b.table
	b.conn.AddChain(c)
	return func(clauses ...clause) {
		rule := slices.Concat(clauses...)
		if slices.ContainsFunc(rule, readsIPv4) {
			rule = slices.Concat(ipv4, rule)
		}
		b.conn.AddRule(&nftables.Rule{Table: b.table, Chain: c, Exprs: rule})
	}
}

func readsIPv4(e expr.Any) bool {
	p, ok := e.(*expr.Payload)
	return ok && p.Base == expr.PayloadBaseNetworkHeader
}

func (b builder) chain(name string) chain { return b.add(&nftables.Chain{Name: name}) }

func (b builder) hook(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) chain {
	return b.add(&nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: &priority})
}

func (b builder) rejection() {
	rule := b.chain("refuse")
	rule(tcp, clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	rule(clause{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}})
}
