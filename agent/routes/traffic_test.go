package routes_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// A path is a way from a client to a unit.
type path struct {
	name    string
	client  *host
	address string
	server  *pod
}

// everyPath gives the ways to port 90 of a unit on the second of two nodes, whose public port is 9000.
func everyPath(t *testing.T) (*lab, []path) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	web := &link.Service{Namespace: "default", Name: "web", Address: netip.MustParseAddr("10.96.0.1")}
	serves, reaches := link.Policy{WorkloadID: "web"}, link.Policy{}
	for _, protocol := range []spec.Protocol{spec.TCP, spec.UDP} {
		port := link.Port{Protocol: protocol, Number: 90}
		web.Ports = append(web.Ports, link.ServicePort{Name: string(protocol), Protocol: protocol, Port: 90, Public: 9000})
		serves.Accepts = append(serves.Accepts, link.Accept{Port: port, AllNodes: true})
		reaches.Reaches = append(reaches.Reaches, link.Reach{WorkloadID: "web", Port: port})
	}
	l.update(link.Network{Services: map[string]*link.Service{"web": web}})
	server, near, far := b.pod("server", serves), b.pod("near", reaches), a.pod("far", reaches)
	return l, []path{
		{"a pod, on one node", near.host, "10.96.0.1:90", server},
		{"a pod, across two", far.host, "10.96.0.1:90", server},
		{"a node, across two", a.host, "10.96.0.1:90", server},
		{"a client, on one node", l.outside, b.address + ":9000", server},
		{"a client, across two", l.outside, a.address + ":9000", server},
	}
}

// connect gives both ends of a new TCP connection.
func (p path) connect(t *testing.T, listener net.Listener) (client, server *net.TCPConn) {
	dialled, err := p.client.Dial(t.Context(), "tcp", p.address)
	must.Do(t, err)
	accepted, err := listener.Accept()
	must.Do(t, err)
	for _, conn := range []net.Conn{dialled, accepted} {
		must.Do(t, conn.SetDeadline(time.Now().Add(testTimeout)))
		t.Cleanup(func() { conn.Close() })
	}
	return dialled.(*net.TCPConn), accepted.(*net.TCPConn)
}

// timeouts gives the seconds that the node will keep each flow of port 90 that is in a state.
func (n *node) timeouts(state string) (seconds []int) {
	for line := range strings.Lines(n.run("cat /proc/net/nf_conntrack")) {
		if fields := strings.Fields(line); fields[5] == state && slices.Contains(fields, "sport=90") {
			left, err := strconv.Atoi(fields[4])
			must.Do(n.t, err)
			seconds = append(seconds, left)
		}
	}
	return seconds
}

func TestTrafficOfEveryKindPassesOnEveryPath(t *testing.T) {
	t.Parallel()
	l, paths := everyPath(t)
	listener, err := paths[0].server.Listen("tcp4", ":90")
	must.Do(t, err)
	defer listener.Close()
	sizes := []int{1, 512, 1171, 1172, 1173, 1367, 1368, 1369, 1392, 1393, 1448, 1460, 1472, 1473, 2944, 9000, 65507}
	content := make([]byte, slices.Max(sizes))
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)

	t.Run("idle and half-closed connections", func(t *testing.T) {
		// The last node is on every path, and the first on those that cross.
		outlast := func(state string, least int) {
			t.Helper()
			for i, want := range []int{3, len(paths)} {
				var seconds []int
				if !waitFor(func() bool {
					seconds = l.nodes[i].timeouts(state)
					return len(seconds) == want && slices.Min(seconds) > least
				}) {
					t.Fatalf("node %d keeps its %d flows in %s for %v seconds", i, want, state, seconds)
				}
			}
		}
		var ends [][2]*net.TCPConn
		for _, p := range paths {
			client, server := p.connect(t, listener)
			ends = append(ends, [2]*net.TCPConn{client, server})
		}
		const hour = 3600
		outlast("ESTABLISHED", 4*24*hour)
		for _, pair := range ends {
			must.Do(t, pair[0].CloseWrite())
		}
		outlast("CLOSE_WAIT", 23*hour)
		for i, pair := range ends {
			_, err := io.WriteString(pair[1], payload)
			must.Do(t, errors.Join(err, pair[1].CloseWrite()))
			if answer, err := io.ReadAll(pair[0]); string(answer) != payload {
				t.Errorf("%s: got %q, %v", paths[i].name, answer, err)
			}
		}
	})

	t.Run("segments", func(t *testing.T) {
		for _, p := range paths {
			client, server := p.connect(t, listener)
			go func() { _, _ = io.Copy(server, server) }()
			for _, size := range sizes {
				_, err := client.Write(content[:size])
				must.Do(t, err)
				echo := make([]byte, size)
				if _, err := io.ReadFull(client, echo); err != nil || !bytes.Equal(echo, content[:size]) {
					t.Fatalf("%s: %d bytes: %v", p.name, size, err)
				}
			}
		}
	})

	t.Run("datagrams", func(t *testing.T) {
		var server net.PacketConn
		must.Do(t, paths[0].server.InNetwork(func() (err error) { server, err = net.ListenPacket("udp4", ":90"); return err }))
		defer server.Close()
		go func() {
			buffer := make([]byte, 1<<16)
			for n, from, err := server.ReadFrom(buffer); err == nil; n, from, err = server.ReadFrom(buffer) {
				_, _ = server.WriteTo(buffer[:n], from)
			}
		}()
		for _, p := range paths {
			conn, err := p.client.Dial(t.Context(), "udp", p.address)
			must.Do(t, err)
			defer conn.Close()
			for _, size := range sizes {
				// A datagram may be lost and sent again.
				echo := make([]byte, 1<<16)
				eventually(t, fmt.Sprintf("%s: %d bytes come back", p.name, size), func() bool {
					must.Do(t, conn.SetDeadline(time.Now().Add(time.Second)))
					_, err := conn.Write(content[:size])
					for err == nil {
						var n int
						n, err = conn.Read(echo)
						if err == nil && bytes.Equal(echo[:n], content[:size]) {
							return true
						}
					}
					// Only a client whose datagram does not fit the mesh is told so, and its kernel then fragments the next.
					if told := p == paths[len(paths)-1] && errors.Is(err, syscall.EMSGSIZE); !told &&
						!errors.Is(err, os.ErrDeadlineExceeded) {
						t.Fatalf("%s: %d bytes: %v", p.name, size, err)
					}
					return false
				})
			}
		}
	})
}

func TestAPodReachesPublicPortsAtTheNodesAddresses(t *testing.T) {
	t.Parallel()
	const behindNAT = "198.51.100.7"
	l := newLab(t, 2, "ip addr add 192.168.9.1/32 dev eth0")
	a, b := l.nodes[0], l.nodes[1]
	a.config.PublicAddress = netip.MustParseAddr(behindNAT)
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	a.start()
	saved.Hosts = append(saved.Hosts, a.config.PublicAddress)
	a.update(saved)
	for _, n := range l.nodes {
		n.serve(":443")
		n.serve(":444")
		n.serve(":30000")
	}
	l.service("web", 1, 443)
	leased := serving("game")
	leased.Accepts[0].Lease, leased.Accepts[1].Lease, leased.Internet = 30000, 30000, true
	l.service("game", 2, 0)
	far, game := b.pod("far", serving("web")), a.pod("game", leased)
	online, caller, closed := a.pod("online", link.Policy{Internet: true}), a.pod("caller", reaching("web")), a.pod("closed", link.Policy{})
	lan := a.pod("lan", link.Policy{CIDRs: []link.CIDR{{Range: netip.MustParsePrefix("192.168.9.0/24")}}})

	for _, network := range []string{"tcp", "udp"} {
		for _, address := range []string{a.address, behindNAT, b.address} {
			online.expect(network, address+":443", "far")
			caller.expect(network, address+":443", "far")
			closed.expect(network, address+":443", "refused")
			online.expect(network, address+":444", "refused")
		}
		for _, address := range []string{a.address, behindNAT} {
			online.expect(network, address+":30000", "game")
			game.expect(network, address+":30000", "game")
			caller.expect(network, address+":30000", "refused")
		}
		online.expect(network, b.address+":30000", "refused")
		online.expect(network, "192.168.9.1:443", "refused")
		lan.expect(network, "192.168.9.1:443", "far")
		lan.expect(network, "192.168.9.1:444", "refused")
		lan.expect(network, a.address+":443", "refused")
	}

	t.Log("its UDP flows follow the balancer")
	flow := online.flow("udp", behindNAT+":443")
	flow("far")
	a.pod("near", serving("web"))
	far.publish(link.Endpoint{})
	flow("near")
}
