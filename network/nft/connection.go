package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/sockets"
)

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

// commit sends what is queued. The kernel has answered when the send returns, however long that takes, and after a failure it may
// owe fewer answers than the library would wait for, or more. So a deadline in the past keeps the library from reading any.
func (c *connection) commit() error {
	if err := c.socket.SetReadDeadline(time.Unix(1, 0)); err != nil {
		return err
	}
	err := c.Flush()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = sockets.WithDescriptor(c.socket, readAnswers)
	}
	return errors.Join(err, c.socket.SetReadDeadline(time.Time{}))
}

// readAnswers empties the socket, and gives the first failure among the answers. Each of those comes in a datagram of its own.
func readAnswers(fd int) (failure error) {
	var start [unix.SizeofNlMsghdr + 4]byte // the header, and an answer's error number
	for {
		n, _, err := unix.Recvfrom(fd, start[:], unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return failure
		case errors.Is(err, unix.ENOBUFS): // some were dropped, and the rest must still be read
			failure = err
		case err != nil:
			return err
		case failure == nil && n == len(start) && binary.NativeEndian.Uint16(start[4:]) == unix.NLMSG_ERROR:
			if code := int32(binary.NativeEndian.Uint32(start[unix.SizeofNlMsghdr:])); code != 0 {
				failure = unix.Errno(-code)
			}
		}
	}
}

func (c *connection) Close() error { return c.CloseLasting() }
