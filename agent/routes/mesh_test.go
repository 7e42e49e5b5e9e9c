package routes_test

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/schemas/link"
)

// Sessions counts the peers that the node has shaken hands with.
func (n *Node) Sessions(_ None, count *int) error {
	peers, err := meshPeers()
	for _, peer := range peers {
		if !peer.LastHandshakeTime.IsZero() {
			*count++
		}
	}
	return err
}

func TestANodeThatHasLostItsSessionsMakesNewOnesUnasked(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	b.pod("far", serving("web"))
	// b has the last word, so a awaits no answer and will not notice by itself.
	client.expect("udp", web, "far")
	b.call("RestartKeeper", None{}, nil)
	eventually(t, "b has a session", func() bool {
		var count int
		b.call("Sessions", None{}, &count)
		return count == 1
	})
	client.expect("tcp", web, "far")
}

// behindNAT adds a node whose router forwards no port to it.
func (l *lab) behindNAT() *node {
	i := len(l.nodes)
	nat, n := newHost(l.t, fmt.Sprint("nat", i)), l.newNode(fmt.Sprintf("172.20.%d.2", i))
	l.attach(nat, fmt.Sprintf("192.0.2.%d", 100+i))
	nat.run("ip link add lan type veth peer name eth0 netns %s; ip addr add 172.20.%d.1/24 dev lan; ip link set lan up; "+
		"echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; "+
		"add rule ip nat out oifname eth0 masquerade fully-random'", n.Proc("ns/net"), i)
	n.run("ip addr add %s/24 dev eth0; ip link set eth0 up; ip route add default via 172.20.%d.1", n.address, i)
	n.boot("")
	return n
}

func TestNodesBehindNAT(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "")
	a, b, c := l.nodes[0], l.behindNAT(), l.behindNAT()
	l.introduce()
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	b.pod("far", serving("web"))

	t.Log("a node behind NAT opens the way unasked, and a change of peers does not close it")
	client.expect("tcp", web, "far")
	var learned, kept netip.AddrPort
	a.call("Endpoint", b.peer.PublicKey, &learned)
	a.update(link.Network{Peers: map[string]*link.Peer{"c": nil}})
	a.call("Endpoint", b.peer.PublicKey, &kept)
	if kept != learned || kept == b.peer.Endpoint {
		t.Errorf("the endpoint %s became %s", learned, kept)
	}
	client.expect("tcp", web, "far")

	t.Log("two such nodes cannot reach each other, and the one that needs the other says so")
	c.warns("the mesh carries nothing to b (172.20.1.2); ", "UDP port 51871", "--mesh-address")
	a.warns()
	b.warns()
}

// Endpoint is where the link sends to a peer.
func (n *Node) Endpoint(key string, endpoint *netip.AddrPort) error {
	peers, err := meshPeers()
	for _, peer := range peers {
		if peer.PublicKey.String() == key {
			at := peer.Endpoint.AddrPort()
			*endpoint = netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
		}
	}
	return err
}

func meshPeers() ([]wgtypes.Peer, error) {
	client, err := wgctrl.New()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	device, err := client.Device(mesh.LinkName)
	if err != nil {
		return nil, err
	}
	return device.Peers, nil
}
