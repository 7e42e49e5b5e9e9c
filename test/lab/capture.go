package lab

import (
	"errors"
	"net"

	"github.com/zero/zero/internal/must"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/test/lab/sealed"
)

// Capture records the frames that cross one of a host's links. The function that it returns gives those since its last call.
func Capture(t T, host *sealed.Host, link string) (frames func() []byte) {
	t.Helper()
	var socket int
	must.Do(t, host.InNetwork(func() error {
		const everyProtocol = unix.ETH_P_ALL << 8 // in network order
		cable, err := net.InterfaceByName(link)
		if err != nil {
			return err
		}
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		t.Cleanup(func() { unix.Close(socket) })
		return errors.Join(unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20),
			unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: cable.Index}))
	}))
	return func() (all []byte) {
		for frame := make([]byte, 1<<17); ; {
			size, err := unix.Read(socket, frame)
			if err != nil {
				return all
			}
			all = append(all, frame[:size]...)
		}
	}
}
