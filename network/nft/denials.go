package nft

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

const (
	// DenialRetention is how long a denial is kept after its first attempt.
	DenialRetention = 10 * time.Minute

	denialLogInterval = time.Second
	logGroup          = 0x5a30
)

// watchDenials is woken by the deny chain's log, so that an idle node polls nothing.
func (t *Table) watchDenials() error {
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
	denied := make(chan struct{}, 1)
	t.Denied = denied
	t.receive(socket, func([]netlink.Message) {
		// The log says nothing of the attempts that follow within the pause.
		time.AfterFunc(denialLogInterval+denialLogInterval/10, func() { loop.Wake(denied) })
	})
	return nil
}

// Denials lists recent denials by the name of the pod's link. Counts are of packets.
func (t *Table) Denials() (map[string][]link.Denial, error) {
	elements, err := t.conn.GetSetElements(t.sets[setDenied])
	if err != nil {
		return nil, err
	}
	return denialsIn(elements), nil
}

func denialsIn(elements []nftables.SetElement) map[string][]link.Denial {
	denials := map[string][]link.Denial{}
	for _, e := range elements {
		if len(e.Key) != unix.IFNAMSIZ+12 || e.Counter == nil {
			continue
		}
		name, _, _ := strings.Cut(string(e.Key[:unix.IFNAMSIZ]), "\x00")
		to := e.Key[unix.IFNAMSIZ:]
		denial := link.Denial{Address: netip.AddrFrom4([4]byte(to)), Port: portOf(to[4], binary.BigEndian.Uint16(to[8:]))}
		// In a protocol without ports, those bytes differ from packet to packet.
		i := slices.IndexFunc(denials[name], func(r link.Denial) bool { return r.Address == denial.Address && r.Port == denial.Port })
		if i < 0 {
			i, denials[name] = len(denials[name]), append(denials[name], denial)
		}
		denials[name][i].Count += e.Counter.Packets
	}
	return denials
}
