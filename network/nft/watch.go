package nft

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

const (
	// RefusalMemory is how long a refusal is kept after its first attempt.
	RefusalMemory = 10 * time.Minute

	refusalPause = time.Second
	logGroup     = 0x5a30
)

// receive hands over each message until the socket is closed, and nil when some were lost.
func receive(socket *netlink.Conn, handle func([]netlink.Message)) {
	for {
		messages, err := socket.Receive()
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		handle(messages)
	}
}

func (t *Table) watchRules() error {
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
	disturbed := make(chan struct{}, 1)
	t.Disturbed = disturbed
	go receive(socket, func(messages []netlink.Message) {
		ours, rules := messages == nil, messages == nil
		for _, message := range messages {
			kind := message.Header.Type & 0xff
			ours = ours || kind != unix.NFT_MSG_NEWGEN && tableOf(message) == tableName
			rules = rules || kind <= unix.NFT_MSG_DELRULE
		}
		if ours {
			t.intact.Store(false)
		}
		if ours || rules {
			t.neighboursKnown.Store(false)
			loop.Wake(disturbed)
		}
	})
	return socket.SetBPF(notOurs)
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

// watchRefusals is woken by the deny chain's log, so that an idle node polls nothing.
func (t *Table) watchRefusals() error {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	t.closers = append(t.closers, socket)
	const configure, command, bind, threshold = 1, 1, 1, 5 // from linux/netfilter/nfnetlink_log.h
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: command, Data: []byte{bind}},
		{Type: threshold, Data: []byte{0, 0, 0, 1}}})
	if err != nil {
		return err
	}
	if _, err := socket.Execute(message(unix.NFNL_SUBSYS_ULOG<<8|configure, netlink.Acknowledge, unix.AF_UNSPEC, logGroup,
		attributes)); err != nil {
		return err
	}
	refused := make(chan struct{}, 1)
	t.Refused = refused
	go receive(socket, func([]netlink.Message) {
		// The log says nothing of the attempts that follow within the pause.
		time.AfterFunc(refusalPause+refusalPause/10, func() { loop.Wake(refused) })
	})
	return nil
}

func message(kind netlink.HeaderType, flags netlink.HeaderFlags, family byte, resource uint16, attributes []byte) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | flags},
		Data:   append([]byte{family, unix.NFNETLINK_V0, byte(resource >> 8), byte(resource)}, attributes...),
	}
}

// Refusals lists recent refusals by the name of the pod's link. Counts are of packets.
func (t *Table) Refusals() (map[string][]link.Refusal, error) {
	elements, err := t.conn.GetSetElements(t.sets[setRefused])
	if err != nil {
		return nil, err
	}
	return refusalsIn(elements), nil
}

func refusalsIn(elements []nftables.SetElement) map[string][]link.Refusal {
	refusals := map[string][]link.Refusal{}
	for _, e := range elements {
		if len(e.Key) != unix.IFNAMSIZ+12 || e.Counter == nil {
			continue
		}
		name, _, _ := strings.Cut(string(e.Key[:unix.IFNAMSIZ]), "\x00")
		to := e.Key[unix.IFNAMSIZ:]
		refusal := link.Refusal{Address: netip.AddrFrom4([4]byte(to)), Port: portOf(to[4], binary.BigEndian.Uint16(to[8:]))}
		// In a protocol without ports, those bytes differ from packet to packet.
		i := slices.IndexFunc(refusals[name], func(r link.Refusal) bool { return r.Address == refusal.Address && r.Port == refusal.Port })
		if i < 0 {
			i, refusals[name] = len(refusals[name]), append(refusals[name], refusal)
		}
		refusals[name][i].Count += e.Counter.Packets
	}
	return refusals
}
