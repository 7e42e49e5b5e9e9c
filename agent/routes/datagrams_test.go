package routes_test

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/schemas/link"
)

func (p *pod) listenUDP(address string) (conn *net.UDPConn) {
	// A closed socket keeps its port while a child that another test has forked has yet to run its program.
	eventually(p.t, address+" is free", func() bool {
		err := p.InNetwork(func() (err error) {
			conn, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
			return err
		})
		if errors.Is(err, syscall.EADDRINUSE) {
			return false
		}
		must.Do(p.t, err)
		return true
	})
	p.t.Cleanup(func() { conn.Close() })
	return conn
}

// forbidFragments sets a socket's way of finding a path's MTU. It also asks for ICMP's errors, which only a connected one gets unasked.
func forbidFragments(t *testing.T, conn *net.UDPConn, mode int) {
	must.Do(t, sockets.WithDescriptor(conn, func(fd int) error {
		return errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_RECVERR, 1),
			unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, mode))
	}))
}

// The mesh is a link like any other with an MTU of 1420: what fits arrives, and the sender of what does not is told.
func TestADatagramThatForbidsFragmentsArrivesOrItsSenderIsTold(t *testing.T) {
	t.Parallel()
	_, paths := everyPath(t)
	const fits = 1392
	buffer := make([]byte, 1500)
	read := func(conn *net.UDPConn) (int, net.Addr, error) {
		must.Do(t, conn.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		return conn.ReadFrom(buffer)
	}
	check := func(what string, sender, receiver *net.UDPConn, send func([]byte) (int, error)) (from net.Addr) {
		for _, size := range []int{fits, fits + 1, 1472} {
			eventually(t, fmt.Sprintf("%s of %d bytes arrives, or its sender is told", what, size), func() bool {
				_, err := send(buffer[:size])
				if err == nil {
					if n, source, _ := read(receiver); n == size {
						from = source
						return true
					}
					_, _, err = read(sender)
				}
				return size > fits && errors.Is(err, syscall.EMSGSIZE)
			})
		}
		return from
	}
	for _, p := range paths {
		// The first mode goes by what the kernel knows of the path. The second, which QUIC uses, sends whatever it is given.
		for _, mode := range []int{unix.IP_PMTUDISC_DO, unix.IP_PMTUDISC_PROBE} {
			server, client := p.server.listenUDP("0.0.0.0:90"), must.Get(p.client.Dial(t.Context(), "udp", p.address)).(*net.UDPConn)
			defer client.Close()
			forbidFragments(t, client, mode)
			forbidFragments(t, server, mode)
			from := check(p.name+": a question", client, server, client.Write)
			check(p.name+": an answer", server, client, func(data []byte) (int, error) { return server.WriteTo(data, from) })
			server.Close()
		}
	}
}

// A plain host keeps no state, so its answer arrives however late. A node must keep the flow for that.
func TestAUDPFlowWaitsMinutesForItsAnswer(t *testing.T) {
	t.Parallel()
	l, paths := everyPath(t)
	server := paths[0].server.listenUDP("0.0.0.0:90")
	// kept gives the least seconds for which a node still keeps a flow of a port, and how many it has.
	kept := func(n *node, port string) (least, count int) {
		least = math.MaxInt
		for line := range strings.Lines(n.run("cat /proc/net/nf_conntrack")) {
			if fields := strings.Fields(line); fields[2] == "udp" && slices.Contains(fields, "sport="+port) {
				least, count = min(least, must.Get(strconv.Atoi(fields[4]))), count+1
			}
		}
		return least, count
	}
	var conns []net.Conn
	for _, p := range paths {
		conn := must.Get(p.client.Dial(t.Context(), "udp", p.address))
		defer conn.Close()
		conns = append(conns, conn)
	}
	for i, want := range []int{3, len(paths)} {
		eventually(t, l.nodes[i].name+" keeps each flow for more than four minutes", func() bool {
			for _, conn := range conns {
				_, _ = conn.Write([]byte(payload))
			}
			least, count := kept(l.nodes[i], "90")
			return count == want && least > 240
		})
	}
	server.Close()

	t.Log("look-ups, and what is left of a flood, go as soon as ever")
	a := l.nodes[0]
	busy := a.pod("busy", link.Policy{Internet: true})
	busy.lookUp("udp", "nothing")
	if least, _ := kept(a, "53"); least > 30 && least != math.MaxInt {
		t.Errorf("a look-up is kept for %d seconds", least)
	}
	socket := busy.listenUDP("0.0.0.0:91")
	port := uint16(1000)
	eventually(t, "some of a flood's flows get the usual time", func() bool {
		for range 300 {
			port++
			_, _ = socket.WriteToUDPAddrPort(nil, netip.AddrPortFrom(netip.MustParseAddr(internet), port))
		}
		return a.run("awk '/ sport=91 / && $5 <= 30' /proc/net/nf_conntrack") != ""
	})
}
