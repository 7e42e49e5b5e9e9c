package dns

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/sockets"
)

// socketPair is where a server listens.
type socketPair struct {
	address netip.AddrPort
	packets net.PacketConn
	streams net.Listener
}

// Release answers the queries in hand and stops, but leaves the sockets open for the program that this
// process executes next. It gives their descriptors, of which a server that never listened has none.
func (s *Server) Release() (descriptors []int, _ error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	if s.listeners == nil {
		return nil, nil
	}
	for _, socket := range []syscall.Conn{s.sockets.packets.(syscall.Conn), s.sockets.streams.(syscall.Conn)} {
		if err := sockets.WithDescriptor(socket, func(fd int) error {
			copied, err := unix.Dup(fd)
			descriptors = append(descriptors, copied)
			return err
		}); err != nil {
			return nil, err
		}
	}
	s.stop()
	return descriptors, nil
}

// Inherit takes what Release gave. The first Apply serves on those sockets, if it names their address.
func (s *Server) Inherit(address netip.AddrPort, descriptors []int) error {
	if len(descriptors) != 2 {
		return errors.New("DNS needs one socket for UDP and one for TCP")
	}
	udp, tcp := os.NewFile(uintptr(descriptors[0]), "udp"), os.NewFile(uintptr(descriptors[1]), "tcp")
	defer udp.Close()
	defer tcp.Close()
	packets, err := net.FilePacketConn(udp)
	if err != nil {
		return err
	}
	streams, err := net.FileListener(tcp)
	if err != nil {
		return errors.Join(err, packets.Close())
	}
	s.inherited = &socketPair{address, packets, streams}
	return nil
}

// open gives the inherited sockets, or new ones.
func (s *Server) open(address netip.AddrPort) (socketPair, error) {
	inherited := s.inherited
	s.inherited = nil
	if inherited != nil && inherited.address == address {
		return *inherited, nil
	} else if inherited != nil {
		inherited.packets.Close()
		inherited.streams.Close()
	}
	return bind(address)
}
