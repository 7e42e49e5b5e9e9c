package routes_test

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/link"
)

func TestAPodReachesOnlyWhatItConnectsTo(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	db := l.service("db", 1, 0)
	server, client, stranger := a.pod("db0", serving("db")), a.pod("client", reaching("db")), a.pod("stranger", link.Policy{})
	unknown := a.plug("unknown", 99)
	for _, network := range []string{"tcp", "udp"} {
		client.expect(network, db, "db0 "+client.address.String())
		client.expect(network, server.at(80), "db0 "+client.address.String())
		a.expect(network, db, "db0 "+a.gateway)
		for _, closed := range []string{server.at(81), stranger.at(80), unknown.at(80), "10.96.0.1:81", "10.96.0.77:80", "10.64.9.9:80"} {
			client.expect(network, closed, "refused")
		}
		for _, outsider := range []*pod{stranger, unknown} {
			outsider.expect(network, db, "refused")
			outsider.expect(network, server.at(80), "refused")
		}
		server.expect(network, client.at(80), "refused")
	}
	a.expect("tcp", server.at(81), "db0") // as probes do
	a.expect("tcp", "10.64.9.9:80", "refused")
	a.expect("tcp", "10.96.0.77:80", "refused")

	t.Log("a pod that connects to its own workload")
	own := serving("db")
	own.Reaches = reaching("db").Reaches
	server.setPolicy(own)
	server.expect("tcp", db, "db0 "+a.gateway)

	t.Log("both ends must agree")
	server.setPolicy(link.Policy{WorkloadID: "db"})
	client.expect("tcp", db, "refused")
	server.setPolicy(serving("db"))

	t.Log("taking a connects away cuts its open connections")
	open := client.flow("tcp", db)
	open("db0")
	client.setPolicy(link.Policy{})
	open("refused")
}

func TestEgress(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	for _, address := range []string{internet + ":80", private + ":80", private + ":81", linkLocal + ":80"} {
		l.outside.serve(address)
	}
	a.serve(":80")
	a.serve(":7000")
	b.serve(":80")
	cidr := func(text string, ports ...link.Port) link.CIDR {
		return link.CIDR{Range: netip.MustParsePrefix(text), Ports: ports}
	}
	closed, online := a.pod("closed", link.Policy{}), a.pod("online", link.Policy{Internet: true})
	narrow := a.pod("narrow",
		link.Policy{CIDRs: []link.CIDR{cidr("192.168.7.0/24", tcp80), cidr("192.168.0.0/16", tcp80), cidr(private+"/32", tcp80)}})
	wide := a.pod("wide", link.Policy{CIDRs: []link.CIDR{cidr("192.168.7.0/24"), cidr("0.0.0.0/0")}})

	masqueraded := "outside " + a.address
	online.expect("tcp", internet+":80", masqueraded)
	online.expect("udp", internet+":80", masqueraded)
	online.expect("tcp", private+":80", "refused")
	online.expect("tcp", b.address+":80", "refused")
	closed.expect("tcp", internet+":80", "refused")
	closed.expect("udp", internet+":80", "refused")
	narrow.expect("tcp", private+":80", masqueraded)
	narrow.expect("udp", private+":80", "refused")
	narrow.expect("tcp", private+":81", "refused")
	narrow.expect("tcp", internet+":80", "refused")
	wide.expect("udp", private+":81", masqueraded)
	a.expect("tcp", linkLocal+":80", "outside")
	for _, p := range []*pod{online, wide} {
		for _, never := range []string{linkLocal + ":80", a.address + ":80", a.gateway + ":80", a.address + ":7000", b.gateway + ":80",
			closed.at(80)} {
			p.expect("tcp", never, "refused")
		}
	}
	closed.expect("tcp", a.gateway+":7000", "a ")
	wide.setPolicy(link.Policy{CIDRs: []link.CIDR{cidr("192.168.0.0/16")}})
	wide.expect("tcp", private+":81", masqueraded)
	wide.expect("tcp", internet+":80", "refused")
}

func TestAForgedSourceGoesNowhere(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	l.service("db", 1, 0)
	policy := serving("db")
	policy.Accepts = append(policy.Accepts, link.Accept{Port: link.Port{Protocol: "udp", Number: 90}})
	caller := link.Policy{Reaches: []link.Reach{{WorkloadID: "db", Port: policy.Accepts[2].Port}}}
	server, client, forger := a.pod("db0", policy), a.pod("client", caller), a.pod("forger", link.Policy{})
	var sink net.PacketConn
	must.Do(t, server.InNetwork(func() (err error) { sink, err = net.ListenPacket("udp4", ":90"); return err }))
	defer sink.Close()
	a.run("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")
	forger.run("ip addr add %s dev lo", client.address)
	l.outside.run("ip addr add %s dev lo; ip route add %s via %s", client.address, ranges.Pods, a.address)
	// The first makes a tracked flow, which the forged packets then match.
	for _, sender := range []*host{client.host, forger.host, l.outside, client.host} {
		must.Do(t, sender.InNetwork(func() error {
			conn, err := net.ListenPacket("udp4", client.at(4000))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.WriteTo([]byte(sender.name), net.UDPAddrFromAddrPort(netip.AddrPortFrom(server.address, 90)))
			return err
		}))
	}
	must.Do(t, sink.SetDeadline(time.Now().Add(testTimeout)))
	for range 2 {
		buffer := make([]byte, 64)
		n, _, err := sink.ReadFrom(buffer)
		if err != nil || string(buffer[:n]) != "client" {
			t.Fatalf("got %q, %v", buffer[:n], err)
		}
	}
}

func TestNamesAndRefusalsAreReported(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	l.service("db", 1, 0)
	server, client, stranger := a.pod("db0", serving("db")), a.pod("client", reaching("db")), a.pod("stranger", link.Policy{})
	l.update(link.Network{Endpoints: map[string]map[string]*link.Endpoint{"db": {"stopped": {}}}})
	for name, want := range map[string]string{"db": "10.96.0.1", "db0.db": server.address.String(), "stopped.db": "10.96.0.0",
		"other.db": "NXDOMAIN"} {
		for _, network := range []string{"udp", "tcp"} {
			if got := client.lookUp(network, name); got != want {
				t.Errorf("%s over %s is %s, want %s", name, network, got, want)
			}
		}
	}
	client.expect("tcp", "10.96.0.0:80", "refused")

	for port := range 200 {
		server.expect("tcp", client.at(1000+port), "refused")
	}
	stranger.lookUp("udp", "db")
	for range 3 {
		stranger.expect("tcp", server.at(80), "refused")
	}
	want := []link.Denial{{Name: "db", Count: 1}, {Address: server.address, Port: tcp80, Count: 3}}
	denials := map[string][]link.Denial{}
	eventually(t, "the refusals are reported", func() bool {
		for pod, list := range a.report().Denials {
			denials[pod] = list
		}
		return slices.Equal(denials["stranger"], want)
	})
	if n := len(denials["db0"]); n == 0 || n > 20 || denials["client"] != nil {
		t.Errorf("got %v", denials)
	}
}

func TestAMalformedUpdateChangesNothing(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	db := l.service("db", 1, 0)
	a.pod("db0", serving("db"))
	applied, outside := l.sequence, netip.MustParseAddr(private)
	for want, update := range map[string]link.Network{
		"peer":    {Peers: map[string]*link.Peer{"b": {PublicKey: "short"}}},
		"subnet":  {Peers: map[string]*link.Peer{"b": &a.peer}},
		"service": {Services: map[string]*link.Service{"db": {Address: outside}}},
		"unit":    {Endpoints: map[string]map[string]*link.Endpoint{"db": {"x": {Address: outside}}}},
		"cidr":    {Policies: map[string]*link.Policy{"db0": {CIDRs: []link.CIDR{{}}}}},
	} {
		update.Snapshot, update.Sequence = true, 1000
		if err := a.client.Call("Node.Step", Step{Update: &update}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a bad %s: %v", want, err)
		}
	}
	a.expect("tcp", db, "db0")
	if got := a.report().Applied; got != applied {
		t.Errorf("applied %d, want %d", got, applied)
	}
}
