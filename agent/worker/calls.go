package worker

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func (s *snapshot) container(name string) (int, error) {
	i := slices.IndexFunc(s.Pod.Spec.Containers, func(c spec.Container) bool { return c.Name == name })
	if i < 0 {
		return 0, api.Errorf(api.NotFound, "the pod has no container %q", name)
	}
	return i, nil
}

func (s *snapshot) runningContainer(name string) (int, error) {
	i, err := s.container(name)
	if err == nil && s.Pod.Containers[i].Step != pod.Running {
		err = api.Errorf(api.Conflict, "container %s is not running: see zero status for why", name)
	}
	return i, err
}

// ExecWithoutHelper runs a command through the OCI runtime, and gives its exit code.
func (w *Worker) ExecWithoutHelper(ctx context.Context, container string, command containers.Command) (int, error) {
	s := w.saved.Load()
	i, err := s.runningContainer(container)
	if err != nil {
		return 0, err
	}
	return w.runner.exec(ctx, s, i, initMode{}, command)
}

// Dial connects to a TCP port from inside the pod, so that one bound to loopback answers too.
func (w *Worker) Dial(ctx context.Context, port int) (conn *net.TCPConn, err error) {
	s := w.saved.Load()
	if s.Pod.Stage != pod.Up {
		return nil, api.Errorf(api.Conflict, "the pod is not running: see zero status for why")
	}
	for _, address := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), s.address(), netip.IPv6Loopback()} {
		if s.sandbox().InNetwork(func() error {
			conn, err = new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, uint16(port)))
			return err
		}) == nil {
			return conn, nil
		}
	}
	return nil, api.Errorf(api.Unavailable, "nothing in the pod accepts connections on TCP port %d", port)
}
