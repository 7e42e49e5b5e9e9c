package nft

import (
	"errors"
	"fmt"
	"io"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	guardName = "zero_guard"
	// passedMark is the bit by which the table tells the guard that it has judged a packet.
	passedMark uint32 = 1 << 27
)

var setPassed, clearPassed = setBit(passedMark), clearBit(passedMark)

func setBit(bit uint32) clause   { return setMark(mark.rewritten(native(^bit), native(bit))(first)) }
func clearBit(bit uint32) clause { return setMark(mark.masked(native(^bit)...)(first)) }

// Guard refuses every new flow of a pod that the table has not passed, and keeps open flows going.
// It is a second table that the kernel ties to this process: nobody else can flush it, and it goes
// when it is closed or the process ends. Hold it in the process that lives longest.
func Guard() (io.Closer, error) {
	conn, err := connect()
	if err != nil {
		return nil, err
	}
	if err := addGuard(conn); err != nil {
		return nil, errors.Join(fmt.Errorf("adding the nftables table %q, which another Zero may hold: %w", guardName, err), conn.Close())
	}
	return conn, nil
}

// addOwnedTable makes a table that only this connection can change, and that goes with it.
func addOwnedTable(conn *connection, name string) (*nftables.Table, error) {
	const owned = 2 // NFT_TABLE_F_OWNER, which the library cannot send
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: []byte{0, 0, 0, owned}},
	})
	if err != nil {
		return nil, err
	}
	if _, err := conn.socket.SendMessages([]netlink.Message{
		message(unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES, nil),
		message(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWTABLE, netlink.Acknowledge|netlink.Create|netlink.Excl, unix.NFPROTO_INET,
			0, attributes),
		message(unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES, nil),
	}); err != nil {
		return nil, err
	}
	if _, err := conn.socket.Receive(); err != nil {
		return nil, err
	}
	return &nftables.Table{Name: name, Family: nftables.TableFamilyINet}, nil
}

func addGuard(conn *connection) error {
	table, err := addOwnedTable(conn, guardName)
	if err != nil {
		return err
	}
	b := builder{conn.Conn, table}
	b.rejection()
	for name, hook := range map[string]*nftables.ChainHook{"forward": nftables.ChainHookForward, "input": nftables.ChainHookInput} {
		rule := b.hook(name, nftables.ChainTypeFilter, hook, -9)
		rule(established, accept)
		rule(mark.has(passedMark), clearPassed, accept)
		for _, ours := range []clause{fromPod, toPod, fromMesh, toMesh} {
			rule(ours, reject)
		}
	}
	// The kernel translates open flows only while some NAT chain exists.
	b.hook("keep_translating", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, -109)
	return conn.commit()
}
