package routes_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	rig "github.com/zero/zero/test/lab"
)

func TestBalancingAcrossThreeNodes(t *testing.T) {
	l := newLab(t, 3, "")
	a, b, c := l.nodes[0], l.nodes[1], l.nodes[2]
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	client.expect("tcp", web, "refused")
	client.expect("udp", web, "refused")
	near, far, third := a.pod("near", serving("web")), b.pod("far", serving("web")), c.pod("third", serving("web"))
	if got := client.spread(web, 300); len(got) != 3 || min(got["near"], got["far"], got["third"]) < 50 {
		t.Errorf("spread: %v", got)
	}

	t.Log("withdrawing everywhere before a stop fails no request")
	var load sync.WaitGroup
	var stop atomic.Bool
	load.Go(func() {
		for !stop.Load() {
			if got := client.ask("tcp", web, testTimeout); !strings.HasSuffix(got, client.address.String()) {
				t.Errorf("under load: %s", got)
				return
			}
		}
	})
	for range 10 {
		for _, p := range []*pod{near, third} {
			p.publish(link.Endpoint{})
			p.publish(link.Endpoint{Balanced: true})
		}
	}
	stop.Store(true)
	load.Wait()
	third.publish(link.Endpoint{})
	if got := c.report().Applied; got != l.sequence {
		t.Errorf("applied %d, want %d", got, l.sequence)
	}
	client.expect("tcp", third.at(80), "third")

	t.Log("a unit's own node has the last word")
	near.setReady(false)
	if got := client.spread(web, 30); got["far"] != 30 {
		t.Errorf("spread: %v", got)
	}
	a.expect("tcp", web, "far "+a.gateway)
	open := client.flow("tcp", web)
	open("far")
	far.setReady(false)
	client.expect("tcp", web, "refused")
	client.expect("udp", web, "refused")
	a.expect("tcp", web, "refused")
	client.expect("tcp", far.at(80), "far")
	open("far")

	t.Log("a port admits only the nodes that it names")
	far.setPolicy(link.Policy{WorkloadID: "web", Accepts: []link.Accept{{Port: tcp80, Nodes: []string{"c"}}}})
	client.expect("tcp", far.at(80), "refused")
	c.pod("named", reaching("web")).expect("tcp", far.at(80), "far")
	b.serve(":80")
	a.expect("tcp", b.gateway+":80", "refused")
}

func TestUDPFlowsFollowTheBalancer(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	a.serve(":8000")
	public := l.outside.flow("udp", a.address+":8000")
	public("a ") // tracked before the port was Zero's
	game := l.service("game", 1, 8000)
	client, one := a.pod("client", reaching("game")), a.pod("one", serving("game"))
	balanced, direct := client.flow("udp", game), client.flow("udp", one.at(80))
	all := func(want string) { t.Helper(); balanced(want); public(want); direct("one") }
	all("one")
	two := a.pod("two", serving("game"))
	all("one")
	one.publish(link.Endpoint{Protected: true})
	all("one")
	client.expect("udp", game, "two")
	one.publish(link.Endpoint{})
	all("two")
	two.setReady(false)
	all("refused")
	two.setReady(true)
	all("two")
	a.call("Step", Step{Pods: map[string]*Pod{"one": nil}}, nil)
	direct("refused")
}

func TestPublicPorts(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	a.serve(":443")
	l.service("web", 1, 443)
	l.outside.expect("tcp", a.address+":443", "refused")
	leased := serving("web")
	leased.Accepts[0].Lease, leased.Accepts[1].Lease = 30000, 30000
	far := b.pod("far", leased)
	for _, network := range []string{"tcp", "udp"} {
		l.outside.expect(network, a.address+":443", "far "+a.gateway)
		l.outside.expect(network, b.address+":443", "far "+router)
		l.outside.expect(network, b.address+":30000", "far "+router)
		l.outside.expect(network, a.address+":30000", "refused")
		a.expect(network, a.address+":443", "far")
		b.expect(network, b.address+":443", "far")
	}
	a.pod("near", serving("web"))
	if got := l.outside.spread(a.address+":443", 30); got["near"] != 30 {
		t.Errorf("local units should come first: %v", got)
	}
	far.publish(link.Endpoint{})
	l.outside.expect("tcp", b.address+":443", "near")
	l.outside.expect("tcp", b.address+":30000", "far")

	a.serve(":22")
	l.service("greedy", 2, 22)
	l.outside.expect("tcp", a.address+":22", "a ")
	if got := fmt.Sprint(a.report().Warnings); !strings.Contains(got, "22/tcp of default/greedy") {
		t.Errorf("warnings: %s", got)
	}
}

func TestNothingCrossesInTheClear(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	b.pod("far", serving("web"))
	l.outside.serve(internet + ":80")
	seen := rig.Capture(t, a.Host, "eth0")
	a.expect("udp", internet+":80", "outside")
	if !bytes.Contains(seen(), []byte(payload)) {
		t.Fatal("the capture misses plain traffic")
	}
	client.expect("tcp", web, "far")
	client.expect("udp", web, "far")
	a.update(link.Network{Peers: map[string]*link.Peer{"b": nil}})
	client.expect("udp", web, "refused")
	if wire := seen(); len(wire) < 500 || bytes.Contains(wire, []byte(payload)) || bytes.Contains(wire, client.address.AsSlice()) {
		t.Errorf("on the wire: %q", wire)
	}
	if links := a.run("ip link"); strings.Contains(links, "zero-mesh") {
		t.Errorf("a node with no peers has: %s", links)
	}
	a.update(link.Network{Peers: map[string]*link.Peer{"b": &b.peer}})
	client.expect("tcp", web, "far")
}

func TestASmallUnderlayCarriesFullSegments(t *testing.T) {
	// With no ICMP to tell of the limit, only the clamp can.
	l := newLab(t, 2, `ip link set eth0 mtu 1300; nft 'add table ip mute; `+
		`add chain ip mute out { type filter hook output priority 0; }; add rule ip mute out ip protocol icmp drop'`)
	a, b := l.nodes[0], l.nodes[1]
	if got := a.run("cat /sys/class/net/zero-mesh/mtu"); got != "1220\n" {
		t.Errorf("the mesh's MTU is %s", got)
	}
	l.service("web", 1, 0)
	port := link.Port{Protocol: "tcp", Number: 90}
	client := a.pod("client", link.Policy{Reaches: []link.Reach{{WorkloadID: "web", Port: port}}})
	far := b.pod("far", link.Policy{WorkloadID: "web", Accepts: []link.Accept{{Port: port, AllNodes: true}}})
	listener, err := far.Listen("tcp", ":90")
	must.Do(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	conn, err := client.Dial(ctx, "tcp", far.at(90))
	must.Do(t, err)
	context.AfterFunc(ctx, func() { conn.Close() })
	go func() { _, _ = conn.Write(make([]byte, 1<<20)) }()
	_, err = io.ReadFull(conn, make([]byte, 1<<20))
	must.Do(t, err)
}

func TestAnyPortIsBalancedAndItsFlowsFollowChanges(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	const stable = "10.96.0.1"
	service := &link.Service{Namespace: "default", Name: "box", Address: netip.MustParseAddr(stable)}
	serves, reaches := link.Policy{WorkloadID: "box"}, link.Policy{}
	for _, protocol := range []spec.Protocol{spec.TCP, spec.UDP} {
		port := link.Port{Protocol: protocol, Number: link.AnyPort}
		service.Ports = append(service.Ports, link.ServicePort{Name: string(protocol), Protocol: protocol, Port: link.AnyPort})
		serves.Accepts = append(serves.Accepts, link.Accept{Port: port, Nodes: []string{a.name}})
		reaches.Reaches = append(reaches.Reaches, link.Reach{WorkloadID: "box", Port: port})
	}
	l.update(link.Network{Services: map[string]*link.Service{"box": service}})
	far, client := b.pod("far", serves), a.pod("client", reaches)
	narrow, stranger := a.pod("narrow", reaching("box")), b.pod("stranger", link.Policy{})
	for _, network := range []string{"tcp", "udp"} {
		for _, host := range []string{stable, far.address.String()} {
			client.expect(network, host+":80", "far "+client.address.String())
			client.expect(network, host+":81", "far")
			client.expect(network, host+":82", "refused")
			narrow.expect(network, host+":80", "far")
			narrow.expect(network, host+":81", "refused")
			stranger.expect(network, host+":80", "refused")
		}
	}

	t.Log("UDP flows follow the balancer, and TCP stays")
	datagrams, stream := client.flow("udp", stable+":81"), client.flow("tcp", stable+":81")
	datagrams("far")
	stream("far")
	near := a.pod("near", serves)
	if got := client.spread(stable+":81", 60); len(got) != 2 || got["far"]+got["near"] != 60 {
		t.Errorf("the answers came from %v", got)
	}
	datagrams("far")
	far.publish(link.Endpoint{})
	datagrams("near")
	stream("far")

	t.Log("narrowing to one port ends the flows of the others")
	kept := client.flow("tcp", stable+":80")
	kept("near")
	client.setPolicy(reaching("box"))
	kept("near")
	stream("refused")
	datagrams("refused")

	t.Log("the unit's node admits only the nodes of callers, and none is balanced to unless ready")
	serves.Accepts[0].Nodes = nil
	far.setPolicy(serves)
	narrow.expect("tcp", far.at(80), "refused")
	near.setReady(false)
	narrow.expect("tcp", stable+":80", "refused")
	narrow.expect("tcp", near.at(80), "near")
	a.run("nft list table inet zero >/run/saved; unshare -n nft -f /run/saved")
}
