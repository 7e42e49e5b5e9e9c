package nft

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/sockets"
)

const commitTimeout = 30 * time.Second

// connection is a lasting one, since closing a netfilter socket waits for the kernel's clean-up.
type connection struct {
	*nftables.Conn
	socket *netlink.Conn
	portID uint32
}

func connect() (*connection, error) {
	c := &connection{}
	var err error
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		c.socket = socket
		return sockets.WithDescriptor(socket, func(fd int) error {
			address, err := unix.Getsockname(fd)
			if err != nil {
				return err
			}
			c.portID = address.(*unix.SockaddrNetlink).Pid
			// A transaction is one message. These are limits, not allocations.
			const limit = 256 << 20
			return errors.Join(
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, limit),
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, limit))
		})
	}))
	if err != nil {
		return nil, fmt.Errorf("opening nftables, which needs root and a kernel with nf_tables: %w", err)
	}
	return c, nil
}

// commit sends what is queued. The kernel has answered when the send returns, and after a failure
// it may owe fewer answers than the library waits for, or more.
func (c *connection) commit() error {
	if err := c.socket.SetReadDeadline(time.Now().Add(commitTimeout)); err != nil {
		return err
	}
	err := c.Flush()
	if err != nil {
		_ = sockets.WithDescriptor(c.socket, func(fd int) error { // ends when nothing is left
			for {
				if _, _, err := unix.Recvfrom(fd, make([]byte, 1), unix.MSG_DONTWAIT); err != nil {
					return err
				}
			}
		})
	}
	return errors.Join(err, c.socket.SetReadDeadline(time.Time{}))
}

func (c *connection) Close() error { return c.CloseLasting() }
