package routes_test

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

// With allow_setuid a pod's root has NET_RAW, and can put any frame on its link.

// sendFrame has the node process a frame from the pod.
func (p *pod) sendFrame(etherType uint16, content []byte) {
	must.Do(p.t, p.InNetwork(func() error {
		socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		to := &unix.SockaddrLinklayer{
			Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType)),
			Ifindex:  must.Get(net.InterfaceByName("eth0")).Index, Halen: 6, Addr: [8]byte{0x02, 'z'},
		}
		copy(to.Addr[2:], netip.MustParseAddr(p.node.gateway).AsSlice())
		return unix.Sendto(socket, content, 0, to)
	}))
}

func ipPacket(from, to netip.Addr, protocol int, content []byte) []byte {
	packet := must.Get((&ipv4.Header{
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: ipv4.HeaderLen + len(content), TTL: 64, Protocol: protocol,
		Src: from.AsSlice(), Dst: to.AsSlice(),
	}).Marshal())
	sum := 0
	for pair := range slices.Chunk(packet, 2) {
		sum += int(binary.BigEndian.Uint16(pair))
	}
	binary.BigEndian.PutUint16(packet[10:], ^uint16(sum%0xffff))
	return append(packet, content...)
}

func datagram(from, to netip.AddrPort, text string) []byte {
	var header []byte
	for _, field := range []uint16{from.Port(), to.Port(), uint16(8 + len(text)), 0} {
		header = binary.BigEndian.AppendUint16(header, field)
	}
	return ipPacket(from.Addr(), to.Addr(), unix.IPPROTO_UDP, append(header, text...))
}

// sendUnreachable tells a datagram's sender that its port is closed.
func (p *pod) sendUnreachable(from, to netip.AddrPort, text string) {
	const portUnreachable = 3
	message := icmp.Message{
		Type: ipv4.ICMPTypeDestinationUnreachable, Code: portUnreachable, Body: &icmp.DstUnreach{Data: datagram(from, to, text)},
	}
	p.sendFrame(unix.ETH_P_IP, ipPacket(p.address, from.Addr(), unix.IPPROTO_ICMP, must.Get(message.Marshal(nil))))
}

// firstOf gives the first of some texts that comes to a socket.
func firstOf(t *testing.T, conn net.PacketConn, texts ...string) string {
	must.Do(t, conn.SetReadDeadline(time.Now().Add(testTimeout)))
	for buffer := make([]byte, 1500); ; {
		n, _, err := conn.ReadFrom(buffer)
		must.Do(t, err)
		if i := slices.IndexFunc(texts, func(text string) bool { return strings.HasSuffix(string(buffer[:n]), text) }); i >= 0 {
			return texts[i]
		}
	}
}

func TestRawFramesReachNoMoreThanAPodsPolicy(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "for f in conf/*/rp_filter; do echo 0 >$f; done")
	a := l.nodes[0]
	l.service("db", 1, 0)
	server, client, stranger := a.pod("db0", serving("db")), a.pod("client", reaching("db")), a.pod("stranger", link.Policy{})
	gateway, served := netip.MustParseAddr(a.gateway), netip.AddrPortFrom(server.address, 80)
	listen := func(h *host, network, address string) (conn net.PacketConn) {
		must.Do(t, h.InNetwork(func() (err error) { conn, err = net.ListenPacket(network, address); return err }))
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	flow, calling := listen(client.host, "udp4", ":4000"), netip.AddrPortFrom(client.address, 4000)
	must.Get(flow.WriteTo([]byte(payload), net.UDPAddrFromAddrPort(served)))
	firstOf(t, flow, "db0 "+client.address.String())

	// The node handles a frame before its send returns, so one that passed would come first.
	arriving := listen(client.host, "ip4:udp", "0.0.0.0")
	for _, source := range []netip.AddrPort{served, netip.AddrPortFrom(gateway, 80), netip.AddrPortFrom(stranger.address, 80)} {
		stranger.sendFrame(unix.ETH_P_IP, datagram(source, calling, "forged"))
	}
	server.sendFrame(unix.ETH_P_IP, datagram(served, calling, "genuine"))
	if firstOf(t, arriving, "forged", "genuine") == "forged" {
		t.Error("a pod's datagram has passed under another's address, or without a policy")
	}

	errors := listen(client.host, "ip4:icmp", "0.0.0.0")
	stranger.sendUnreachable(calling, served, "forged")
	server.sendUnreachable(calling, served, "genuine")
	if firstOf(t, errors, "forged", "genuine") == "forged" {
		t.Error("a pod's ICMP error about the flow of two others has passed")
	}

	// All links share the kernel's table of neighbours, and it is small.
	request := []byte{0, 1, 8, 0, 6, 4, 0, 1} // for the Ethernet address of an IPv4 one
	stranger.sendFrame(unix.ETH_P_ARP, slices.Concat(request, []byte{2, 0, 0, 0, 0, 1}, netip.MustParseAddr(private).AsSlice(),
		make([]byte, 6), gateway.AsSlice()))
	if neighbours := a.run("ip neighbour show dev %s", podnet.Name(stranger.name)); strings.Contains(neighbours, private) {
		t.Errorf("a pod has added to the node's neighbours: %s", neighbours)
	}
}
