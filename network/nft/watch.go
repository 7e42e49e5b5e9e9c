package nft

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/links"
)

// receive hands over each batch of messages until the socket is closed, and nil when some were lost.
func (t *Table) receive(socket *netlink.Conn, handle func([]netlink.Message)) {
	t.watchers.Go(func() {
		for {
			messages, err := socket.Receive()
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			handle(messages)
		}
	})
}

func (t *Table) watchRules(altered chan<- struct{}) error {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return err
	}
	t.closers = append(t.closers, socket)
	// The kernel leaves out our own changes, which would overflow the socket at each rebuild.
	const senderOffset = 12
	notOurs, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(native(t.conn.portID)), SkipFalse: 1},
		bpf.RetConstant{Val: 0},
		bpf.RetConstant{Val: 1 << 31},
	})
	if err != nil {
		return err
	}
	t.receive(socket, func(messages []netlink.Message) {
		ours, rules := messages == nil, messages == nil
		for _, message := range messages {
			kind := message.Header.Type & 0xff
			if kind == unix.NFT_MSG_NEWGEN || tableOf(message) == namesTable { // every change ends with the first
				continue
			}
			ours = ours || tableOf(message) == tableName
			rules = rules || kind <= unix.NFT_MSG_DELRULE || t.blocked.Load()
		}
		if ours {
			t.intact.Store(false)
		}
		if ours || rules {
			t.othersChecked.Store(false)
			loop.Wake(altered)
		}
	})
	return socket.SetBPF(notOurs)
}

// watchHost notices when forwarding is turned off, when Zero's address or routes are removed, and when others' routes change.
func (t *Table) watchHost(altered chan<- struct{}) error {
	socket, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{
		Groups: unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV4_RULE | unix.RTMGRP_IPV4_IFADDR | 1<<(unix.RTNLGRP_IPV4_NETCONF-1),
	})
	if err != nil {
		return err
	}
	t.closers = append(t.closers, socket)
	ranges, subnet := t.config.Ranges, t.config.Subnet
	t.receive(socket, func(messages []netlink.Message) {
		suspect, routes, forwarding := messages == nil, messages == nil, messages == nil
		for _, message := range messages {
			switch message.Header.Type {
			case unix.RTM_NEWNETCONF:
				off := turnsForwardingOff(message)
				suspect, forwarding = suspect || off, forwarding || off || t.blocked.Load()
			case unix.RTM_NEWRULE, unix.RTM_DELRULE:
				routes = true
			case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
				to, protocol := routeOf(message)
				suspect = suspect || protocol == ourRoutes && message.Header.Type == unix.RTM_DELROUTE
				isPod := to.IsSingleIP() && subnet.Overlaps(to)
				routes = routes || protocol != ourRoutes && !isPod && overlaps(ranges, to)
			case unix.RTM_DELADDR:
				const indexOffset = 4 // in struct ifaddrmsg
				suspect = suspect || int(binary.NativeEndian.Uint32(message.Data[indexOffset:])) == links.Loopback().Index
			}
		}
		broken := suspect && !isPrepared(ranges, subnet)
		if broken {
			t.intact.Store(false)
		}
		if routes {
			t.routesChecked.Store(false)
		}
		if forwarding {
			t.othersChecked.Store(false)
		}
		if broken || routes || forwarding {
			loop.Wake(altered)
		}
	})
	return nil
}

// turnsForwardingOff reads a struct netconfmsg and its attributes, which are of one link or of all.
func turnsForwardingOff(message netlink.Message) bool {
	const headerSize, forwarding = 4, 2 // NETCONFA_FORWARDING
	attributes, err := netlink.NewAttributeDecoder(message.Data[headerSize:])
	for err == nil && attributes.Next() {
		if attributes.Type() == forwarding {
			return attributes.Uint32() == 0
		}
	}
	return false
}

// routeOf reads a route's destination and origin from a struct rtmsg and its attributes.
func routeOf(message netlink.Message) (to netip.Prefix, protocol uint8) {
	const lengthOffset, protocolOffset = 1, 5
	attributes, err := netlink.NewAttributeDecoder(message.Data[unix.SizeofRtMsg:])
	for err == nil && attributes.Next() {
		if address, ok := netip.AddrFromSlice(attributes.Bytes()); ok && attributes.Type() == unix.RTA_DST {
			to = netip.PrefixFrom(address, int(message.Data[lengthOffset]))
		}
	}
	return to, message.Data[protocolOffset]
}

// tableOf reads attribute 1, which names the table in every kind of object.
func tableOf(message netlink.Message) string {
	attributes, err := netlink.NewAttributeDecoder(message.Data[min(4, len(message.Data)):])
	for err == nil && attributes.Next() {
		if attributes.Type() == unix.NFTA_TABLE_NAME {
			return attributes.String()
		}
	}
	return ""
}

func message(kind netlink.HeaderType, flags netlink.HeaderFlags, family byte, resource uint16, attributes []byte) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | flags},
		Data:   append([]byte{family, unix.NFNETLINK_V0, byte(resource >> 8), byte(resource)}, attributes...),
	}
}
