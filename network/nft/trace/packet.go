package trace

import (
	"cmp"
	"encoding/binary"
	"net"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// meta gives a value as the kernel loads it into a register, or nil if it is unknown. So does conntrack.
func (p Packet) meta(key expr.MetaKey) []byte {
	link := p.In
	if key == expr.MetaKeyOIF || key == expr.MetaKeyOIFNAME {
		link = cmp.Or(p.Out, new(net.Interface))
	}
	switch key {
	case expr.MetaKeyIIFNAME, expr.MetaKeyOIFNAME:
		name := make([]byte, unix.IFNAMSIZ)
		copy(name, link.Name)
		return name
	case expr.MetaKeyIIF, expr.MetaKeyOIF:
		return native(uint32(link.Index))
	case expr.MetaKeyNFPROTO:
		return []byte{unix.NFPROTO_IPV4}
	case expr.MetaKeyPROTOCOL:
		return binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP)
	case expr.MetaKeyL4PROTO:
		return []byte{p.Protocol}
	case expr.MetaKeyPKTTYPE:
		return []byte{unix.PACKET_HOST}
	default:
		return nil
	}
}

func (p Packet) conntrack(key expr.CtKey) []byte {
	const translated = 1 << 5 // IPS_DST_NAT
	switch {
	case key == expr.CtKeySTATE:
		return native(expr.CtStateBitNEW)
	case key == expr.CtKeySTATUS && p.Translated:
		return native(translated)
	case key == expr.CtKeySTATUS:
		return native(0)
	}
	return nil
}

// header gives the known bytes of a header, by offset.
func (p Packet) header(base expr.PayloadBase) map[int]byte {
	known := map[int]byte{}
	put := func(offset int, field ...byte) {
		for i, b := range field {
			known[offset+i] = b
		}
	}
	if base == expr.PayloadBaseNetworkHeader {
		put(9, p.Protocol)
		put(12, p.Source.AsSlice()...)
		put(16, p.Destination.AsSlice()...)
	} else if base == expr.PayloadBaseTransportHeader && p.Port != 0 {
		put(2, byte(p.Port>>8), byte(p.Port))
	}
	return known
}

// targetVerdicts holds the targets of iptables that end a packet's way through a chain.
var targetVerdicts = map[string]expr.VerdictKind{"REJECT": expr.VerdictDrop, "NFQUEUE": expr.VerdictQueue}

// matchExtension tries a match of iptables.
func (p Packet) matchExtension(e *expr.Match) match {
	switch info := e.Info.(type) {
	case *xt.Comment:
		return yes
	case *xt.Tcp:
		return min(maybe, p.hasPort(info.DstPorts[0], info.DstPorts[1]).invertedIf(info.InvFlags&xt.TcpInvDestPorts != 0))
	case *xt.Udp:
		return min(maybe, p.hasPort(info.DstPorts[0], info.DstPorts[1]).invertedIf(info.InvFlags&xt.UdpInvDestPorts != 0))
	case *xt.ConntrackMtinfo3:
		const byState, stateAlias, stateDNAT = uint16(xt.ConntrackState), uint16(xt.ConntrackStateAlias), 1 << 7
		if info.MatchFlags&byState == 0 {
			return maybe
		}
		has := uint32(info.StateMask)&expr.CtStateBitNEW != 0 || p.Translated && info.StateMask&stateDNAT != 0
		result := matchIf(has).invertedIf(info.InvertFlags&byState != 0)
		if info.MatchFlags&^(byState|stateAlias) != 0 {
			return min(maybe, result)
		}
		return result
	case *xt.Unknown:
		if e.Name == "multiport" && e.Rev == 1 {
			return p.matchPorts(*info)
		}
	}
	return maybe
}

func (p Packet) hasPort(first, last uint16) match {
	if p.Port == 0 {
		return maybe
	}
	return matchIf(first <= p.Port && p.Port <= last)
}

func (p Packet) matchPorts(info []byte) match {
	var ports struct { // struct xt_multiport_v1
		Side, Count uint8
		Ports       [15]uint16
		StartsRange [15]bool
		Invert      bool
	}
	const destination = 1
	if _, err := binary.Decode(info, binary.NativeEndian, &ports); err != nil || ports.Side != destination {
		return maybe
	}
	result := no
	for i, first := range ports.Ports[:min(int(ports.Count), len(ports.Ports))] {
		last := first
		if ports.StartsRange[i] && i+1 < len(ports.Ports) {
			last = ports.Ports[i+1]
		}
		result = max(result, p.hasPort(first, last))
	}
	return result.invertedIf(ports.Invert)
}
