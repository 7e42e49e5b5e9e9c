package sockets

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// ListenFreely listens for TCP at an address that the machine need not have yet.
func ListenFreely(address string) (net.Listener, error) {
	config := net.ListenConfig{Control: FreeBind}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

// OriginalDestination is what was dialled, before the firewall sent it here. It is zero if the kernel does not say.
func OriginalDestination(conn *net.TCPConn) (dialled netip.AddrPort) {
	_ = WithDescriptor(conn, func(fd int) error {
		// The option gives a sockaddr_in, which this type happens to have room for.
		option, err := unix.GetsockoptIPv6Mreq(fd, unix.IPPROTO_IP, unix.SO_ORIGINAL_DST)
		if err == nil {
			dialled = netip.AddrPortFrom(netip.AddrFrom4([4]byte(option.Multiaddr[4:8])), binary.BigEndian.Uint16(option.Multiaddr[2:4]))
		}
		return err
	})
	return dialled
}
