package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/runtime/process"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// greeted gives the agent's instance of a proxy that has sent some descriptors, and that proxy's end of the session.
func greeted(t *testing.T, held listeners, descriptors ...int) (*instance, *net.UnixConn) {
	var ends [2]*net.UnixConn
	for i, fd := range must.Get(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)) {
		file := os.NewFile(uintptr(fd), "session")
		ends[i] = must.Get(net.FileConn(file)).(*net.UnixConn)
		file.Close()
		t.Cleanup(func() { ends[i].Close() })
	}
	_, _, err := ends[1].WriteMsgUnix([]byte{protocol}, unix.UnixRights(descriptors...), nil)
	must.Do(t, err)
	return must.Get(readGreeting(process.Process{}, ends[0], held)), ends[1]
}

func TestAnAgentThatStopsDoesNotTakeItsProxyForDead(t *testing.T) {
	m, running := NewManager(Config{Layout: host.Layout{Run: t.TempDir()}}), &instance{ended: make(chan struct{})}
	m.current = running
	ctx, stop := context.WithCancel(t.Context())
	stop()
	close(running.ended)
	if closed := m.serve(ctx); m.current != running || len(closed)+len(m.listeners) > 0 {
		t.Errorf("it has given the proxy up, and has the ports %v and the faults %v", m.listeners.ports(), closed)
	}
}

func TestOnlyASocketThatListensAtAServedPortIsTakenFromAProxy(t *testing.T) {
	file := must.Get(os.Open(os.DevNull))
	defer file.Close()
	loopback := must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 443}))
	defer loopback.Close()
	narrow := must.Get(loopback.File())
	defer narrow.Close()
	right, elsewhere := must.Get(listen(t.Context(), 80)), must.Get(listen(t.Context(), 8080))
	defer unix.Close(right)
	defer unix.Close(elsewhere)
	for name, wrong := range map[string]int{"a file": int(file.Fd()), "one address": int(narrow.Fd()), "another port": elsewhere} {
		held := listeners{}
		if i, _ := greeted(t, held, wrong, right); !slices.Equal(i.ports, []uint16{80}) || !slices.Equal(held.ports(), i.ports) {
			t.Errorf("beside %s, the proxy has the ports %v and the agent %v", name, i.ports, held.ports())
		}
		held.close()
	}
}

func TestTheLastReportOfAProxyIsReadThoughACommandFindsItGone(t *testing.T) {
	i, proxy := greeted(t, listeners{})
	must.Get(io.WriteString(proxy, `{"last": true}`+"\n"))
	proxy.Close()
	i.enqueue(Command{Count: true})
	i.write(t.Context(), func() []Command { return i.queue })
	sentAll := false
	i.read(func(event Event) { sentAll = event.Last })
	if !sentAll {
		t.Error("its last counts and lines are lost")
	}
}

func TestWhatAProxySaysIsCheckedAndBounded(t *testing.T) {
	m := NewManager(Config{})
	i, proxy := greeted(t, m.listeners)
	m.instances, m.reconciled.Applied = []*instance{i}, 2
	m.Apply(ingress.Change{})
	m.Apply(ingress.Change{Cluster: new(ingress.Cluster)})
	go func() {
		_, _ = fmt.Fprintf(proxy, `{"applied": 3}`+"\n"+`{"applied": 1, "unfinished": ["", "::1"%s]}`+"\n",
			strings.Repeat(`, "10.0.0.2"`, 2*link.MaxUnfinished))
		_, _ = io.WriteString(proxy, strings.Repeat(" ", maxEventBytes)+`{"applied": 2}`+"\n")
	}()
	i.read(func(event Event) { m.handle(i, event) }) // it gives up at the long line
	status := m.Status()
	if status.Applied != 1 || len(status.Unfinished) > link.MaxUnfinished ||
		!slices.Equal(slices.Compact(status.Unfinished), []netip.Addr{netip.MustParseAddr("10.0.0.2")}) {
		t.Errorf("version %d is applied, and %d are unfinished", status.Applied, len(status.Unfinished))
	}
}
