package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/schemas/spec"
)

var servedPorts = []uint16{spec.HTTPPort, spec.HTTPSPort}

// listeners are the agent's copies of the listening sockets, by port. With them, clients queue while a proxy that died is replaced.
// They are bare descriptors, since Go's poller would wake the agent for every client.
type listeners map[uint16]int

func (l listeners) ports() []uint16 { return slices.Sorted(maps.Keys(l)) }

// open binds the ports that are missing, and says why it cannot for each that it cannot.
func (l listeners) open(ctx context.Context) map[uint16]string {
	closed := map[uint16]string{}
	for _, port := range servedPorts {
		if fd, held := l[port]; held && listeningPort(fd) == port {
			continue
		} else if held {
			unix.Close(fd)
			delete(l, port)
		}
		switch fd, err := listen(ctx, port); {
		case errors.Is(err, unix.EADDRINUSE):
			closed[port] = fmt.Sprintf("another program has port %d; find it with `ss -tlnp sport = :%[1]d`, and stop or move it", port)
		case err != nil:
			closed[port] = fmt.Sprintf("port %d cannot be opened: %v", port, err)
		default:
			l[port] = fd
		}
	}
	return closed
}

// listen takes IPv4 and, where the machine has it, IPv6.
func listen(ctx context.Context, port uint16) (fd int, _ error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // it lacks TCP_USER_TIMEOUT
	listener, err := config.Listen(ctx, "tcp", fmt.Sprint(":", port))
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	tcp, _ := listener.(*net.TCPListener)
	err = sockets.WithDescriptor(tcp, func(original int) (err error) {
		fd, err = duplicate(original)
		return err
	})
	return fd, err
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// listeningPort is 0 for anything but a TCP socket that listens on every address.
func listeningPort(fd int) uint16 {
	protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	if protocol != unix.IPPROTO_TCP || listens == 0 {
		return 0
	}
	address, _ := unix.Getsockname(fd)
	if v4, ok := address.(*unix.SockaddrInet4); ok && v4.Addr == [4]byte{} {
		return uint16(v4.Port)
	}
	if v6, ok := address.(*unix.SockaddrInet6); ok && v6.Addr == [16]byte{} {
		return uint16(v6.Port)
	}
	return 0
}

// adopt keeps those of a proxy's descriptors that are missing here, closes the rest, and lists the ports that they serve.
func (l listeners) adopt(descriptors []int) (ports []uint16) {
	for _, fd := range descriptors {
		port := listeningPort(fd)
		served := slices.Contains(servedPorts, port)
		if served {
			ports = append(ports, port)
		}
		if _, held := l[port]; served && !held {
			l[port] = fd
		} else {
			unix.Close(fd)
		}
	}
	slices.Sort(ports)
	return ports
}

// files gives copies for a new process to inherit. The caller closes them, also after an error.
func (l listeners) files() (files []*os.File, _ error) {
	for _, port := range l.ports() {
		fd, err := duplicate(l[port])
		if err != nil {
			return files, err
		}
		files = append(files, os.NewFile(uintptr(fd), "listener"))
	}
	return files, nil
}

// shutDown frees the ports at once, whoever else has a copy.
func (l listeners) shutDown() {
	for _, fd := range l {
		_ = unix.Shutdown(fd, unix.SHUT_RD) // it fails for one that has stopped listening
	}
	l.close()
}

func (l listeners) close() {
	for _, fd := range l {
		unix.Close(fd)
	}
	clear(l)
}
