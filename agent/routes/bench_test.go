package routes_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

var tcp90 = link.Port{Protocol: spec.TCP, Number: 90}

// crowd gives a node this many services of two units, and a pod that reaches the one with a real unit.
func crowd(b *testing.B, services int) (client, server *pod, address string) {
	a := newLab(b, 1, "").nodes[0]
	update := link.Network{Services: map[string]*link.Service{}, Endpoints: map[string]map[string]*link.Endpoint{}}
	for i := 1; i <= services; i++ {
		id := fmt.Sprint("s", i)
		at := func(second byte) netip.Addr { return netip.AddrFrom4([4]byte{10, second, byte(i >> 8), byte(i)}) }
		update.Services[id] = &link.Service{Namespace: "default", Name: id, Address: at(96), Ports: []link.ServicePort{
			{Name: "t", Protocol: spec.TCP, Port: 90},
		}}
		if i == 3 {
			update.Services[id].Ports[0].Protocol = spec.UDP
		}
		if i > 1 {
			update.Endpoints[id] = map[string]*link.Endpoint{"x": {Node: "x", Address: at(65), Balanced: true},
				"y": {Node: "y", Address: at(66), Balanced: true}}
		}
	}
	a.update(update)
	client = a.pod("client", link.Policy{Reaches: []link.Reach{{WorkloadID: "s1", Port: tcp90}}})
	return client, a.pod("server", link.Policy{WorkloadID: "s1", Accepts: []link.Accept{{Port: tcp90}}}), "10.96.0.1:90"
}

func atBothSizes(b *testing.B, f func(b *testing.B, services int)) {
	for _, services := range []int{10, 5000} {
		b.Run(fmt.Sprint("services=", services), func(b *testing.B) { f(b, services) })
	}
}

// From a message sent to the node's process until it is in the kernel.
func BenchmarkEndpointChange(b *testing.B) {
	for _, kind := range [][2]string{{"tcp", "s2"}, {"udp", "s3"}} {
		b.Run(kind[0], func(b *testing.B) {
			atBothSizes(b, func(b *testing.B, services int) {
				client, _, _ := crowd(b, services)
				endpoint := link.Endpoint{Node: "z", Address: netip.MustParseAddr("10.67.0.2")}
				for b.Loop() {
					endpoint.Balanced = !endpoint.Balanced
					client.node.update(link.Network{Endpoints: map[string]map[string]*link.Endpoint{kind[1]: {"z": &endpoint}}})
				}
			})
		})
	}
}

func sink(b *testing.B, h *host) {
	listener, err := h.Listen("tcp4", ":90")
	must.Do(b, err)
	b.Cleanup(func() { listener.Close() })
	go func() {
		buffer := make([]byte, 1<<18)
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, buffer)
			conn.Close()
		}
	}()
}

func BenchmarkConnect(b *testing.B) {
	atBothSizes(b, func(b *testing.B, services int) {
		client, server, address := crowd(b, services)
		sink(b, server.host)
		must.Do(b, client.InNetwork(func() error {
			for b.Loop() {
				conn, err := net.Dial("tcp4", address)
				if err != nil {
					return err
				}
				_ = conn.(*net.TCPConn).SetLinger(0) // so that ports do not run out
				conn.Close()
			}
			return nil
		}))
	})
}

func BenchmarkThroughput(b *testing.B) {
	send := func(b *testing.B, client, server *host, address string) {
		sink(b, server)
		conn, err := client.Dial(b.Context(), "tcp", address)
		must.Do(b, err)
		defer conn.Close()
		block := make([]byte, 1<<18)
		b.SetBytes(int64(len(block)))
		for b.Loop() {
			_, err := conn.Write(block)
			must.Do(b, err)
		}
	}
	b.Run("veth", func(b *testing.B) {
		left, right := newHost(b, "left"), newHost(b, "right")
		left.run("ip link add eth0 type veth peer name eth0 netns %s; ip addr add 192.0.2.1/24 dev eth0; ip link set eth0 up",
			right.Proc("ns/net"))
		right.run("ip addr add 192.0.2.2/24 dev eth0; ip link set eth0 up")
		send(b, left, right, "192.0.2.2:90")
	})
	b.Run("routed", func(b *testing.B) { // pods' links with no firewall
		n := &node{host: newHost(b, "router"), gateway: "10.64.0.1"}
		n.config.Firewall.Subnet = netip.MustParsePrefix("10.64.0.0/22")
		n.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
		client, server := n.plug("client", 2), n.plug("server", 3)
		send(b, client.host, server.host, server.at(90))
	})
	b.Run("pods", func(b *testing.B) {
		client, server, address := crowd(b, 10)
		send(b, client.host, server.host, address)
	})
}
