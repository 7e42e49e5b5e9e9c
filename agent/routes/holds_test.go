package routes_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/network/hold"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

var holdLimits = hold.Limits{Wait: time.Minute, Connections: 5, ServiceConnections: 4}

// Demand is how many of the workloads have a caller that waits, and the node's connections to measured ones.
type Demand struct {
	Waits, Open, Held, Ended int
}

func (n *Node) Demand(_ None, demand *Demand) error {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	demand.Waits = len(n.keeper.holder.Waits.Next(now, nil))
	connections, err := n.routes.Connections()
	for _, c := range connections {
		*demand.countOf(c)++
	}
	return err
}

func (d *Demand) countOf(c routes.Connection) *int {
	switch {
	case !c.Open:
		return &d.Ended
	case c.Held:
		return &d.Held
	}
	return &d.Open
}

func (n *node) sees(want Demand) {
	n.t.Helper()
	var got Demand
	if !waitFor(func() bool { n.call("Demand", None{}, &got); return got == want }) {
		n.t.Fatalf("%s sees %+v, want %+v", n.name, got, want)
	}
}

// scaledService is a measured service with port 80. Its public port is 8000 more than its number.
func (l *lab) scaledService(name string, number int, wakes bool) string {
	address := netip.AddrFrom4([4]byte{10, 96, 0, byte(number)})
	l.update(link.Network{Services: map[string]*link.Service{name: {
		Namespace: "default", Name: name, Address: address, Wakes: wakes, Measured: true, Ports: []link.ServicePort{
			{Name: "t", Protocol: spec.TCP, Port: 80, Public: uint16(8000 + number)}, {Name: "u", Protocol: spec.UDP, Port: 80},
		}}}})
	return address.String() + ":80"
}

func (h *host) connect(address string) net.Conn {
	h.t.Helper()
	conn, err := h.Dial(context.Background(), "tcp", address)
	must.Do(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	return conn
}

func expectOn(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got := exchange(conn, testTimeout); !strings.HasPrefix(got, want) {
		t.Errorf("the connection to %s: got %q, want %q", conn.RemoteAddr(), got, want)
	}
}

func TestConnectionsToASleepingServiceAreHeldAndThenRelayed(t *testing.T) {
	l := newLab(t, 2, "iptables -P INPUT DROP; iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT; "+
		"iptables -A INPUT -p udp --dport 51871 -j ACCEPT")
	a, b := l.nodes[0], l.nodes[1]
	web, public := l.scaledService("web", 1, true), a.address+":8001"
	client, stranger := a.pod("client", reaching("web")), a.pod("stranger", link.Policy{})

	stranger.expect("tcp", web, "refused")
	client.expect("udp", web, "refused")
	client.expect("tcp", fmt.Sprint(a.gateway, ":", hold.Port), "refused")
	a.sees(Demand{})

	inside, outside := client.connect(web), l.outside.connect(public)
	a.sees(Demand{Waits: 1})
	far := b.plug("far", 10)
	far.workload = "web"
	far.setPolicy(serving("web"))
	far.publish(link.Endpoint{})
	a.sees(Demand{Waits: 1, Held: 2})
	far.setReady(true)
	far.publish(link.Endpoint{Balanced: true})
	expectOn(t, inside, "far "+a.gateway)
	expectOn(t, outside, "far "+a.gateway)

	// Later ones go through the kernel alone. Each counts once, where it starts, and the node's own probes do not count.
	balanced, byAddress := client.connect(web), client.connect(far.at(80))
	expectOn(t, balanced, "far "+client.address.String())
	expectOn(t, byAddress, "far "+client.address.String())
	expectOn(t, b.connect(far.at(80)), "far "+b.gateway)
	a.sees(Demand{Open: 4})
	b.sees(Demand{})
	balanced.Close()
	a.sees(Demand{Open: 3, Ended: 1})

	var snapshot link.Network
	a.call("Snapshot", None{}, &snapshot)
	a.call("Stop", None{}, nil)
	a.start()
	a.update(snapshot)
	expectOn(t, inside, "far")
	expectOn(t, outside, "far")
}

func TestHeldConnectionsAreBoundedAndEndWhenWaitingIsInVain(t *testing.T) {
	l := newLab(t, 1, "true")
	a := l.nodes[0]
	l.scaledService("web", 1, true)
	l.scaledService("db", 2, true)
	// Connections are taken in side by side, so which one is too many is not known.
	refusedOf := func(count int, address string) <-chan string {
		outcomes := make(chan string, count)
		for range count {
			go func() { outcomes <- l.outside.ask("tcp", address, testTimeout) }()
		}
		if got := <-outcomes; got != "refused" {
			t.Fatalf("the connection to %s that is past the limit got %q", address, got)
		}
		return outcomes
	}
	web, db := refusedOf(5, a.address+":8001"), refusedOf(2, a.address+":8002")
	a.sees(Demand{Waits: 2})

	l.scaledService("db", 2, false)
	if got := <-db; got != "refused" {
		t.Errorf("a held connection of a service that no longer wakes got %q", got)
	}
	l.outside.expect("tcp", a.address+":8002", "refused")
	a.pod("unit", serving("web"))
	for range 4 {
		if got := <-web; !strings.HasPrefix(got, "unit") {
			t.Errorf("a held connection got %q", got)
		}
	}
}
