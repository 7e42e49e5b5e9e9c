package routes_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
)

func TestAStartWaitsOnlyForTheFlowsOfItsOwnAddress(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "")
	a := l.nodes[0]
	game := l.service("game", 1, 0)
	client, old := a.pod("client", reaching("game")), a.pod("old", serving("game"))
	client.flow("tcp", old.at(80))("old")
	balanced := client.flow("udp", game)
	balanced("old")
	applied := a.report().Applied

	a.call("HoldClearing", true, nil)
	elsewhere := netip.MustParseAddr("10.64.0.99")
	start := Step{Pods: map[string]*Pod{"old": nil, "other": {Address: elsewhere}}, Starting: elsewhere}
	start.Update = &link.Network{Sequence: applied + 1}
	a.call("Step", start, nil)
	if old.trackedFlows() == 0 {
		t.Fatal("the flows were cleared, so the start did not show that it goes on without that")
	}
	if got := a.report().Applied; got != applied {
		t.Errorf("update %d counts as applied while a UDP flow still goes to a unit that has left", got)
	}

	reuse := a.client.Go("Node.Step", Step{Pods: map[string]*Pod{"heir": {Address: old.address}}, Starting: old.address}, nil, nil)
	eventually(t, "the next pod at the address has its rules", func() bool {
		return strings.Contains(a.run("nft list set inet zero hairpin"), old.address.String())
	})
	a.call("Step", Step{Starting: elsewhere}, nil)
	if len(reuse.Done) > 0 {
		t.Error("a pod may start at an address that still has the last one's flows")
	}
	a.call("HoldClearing", false, nil)
	must.Do(t, (<-reuse.Done).Error)
	if left := old.trackedFlows(); left > 0 {
		t.Errorf("it inherits %d flows", left)
	}
	eventually(t, "the update counts as applied", func() bool { return a.report().Applied == applied+1 })
}

func TestAPodThatComesWithANewAgentsFirstUpdateInheritsNoFlow(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "")
	a := l.nodes[0]
	db := l.service("db", 1, 0)
	client, server, old := a.pod("client", reaching("db")), a.pod("db0", serving("db")), a.pod("old", reaching("db"))
	kept := client.flow("tcp", db)
	kept("db0")
	old.flow("tcp", server.at(80))("db0")
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	delete(a.pods, "old")
	a.call("Restart", Restart{Start{a.config, a.pods}, saved, old.address}, nil)
	if left := old.trackedFlows(); left > 0 || client.trackedFlows() == 0 {
		t.Errorf("the new pod has %d flows, and the adopted one %d", left, client.trackedFlows())
	}
	kept("db0")
}

func TestAChangeEndsTheFlowsThatItNoLongerAllows(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "")
	a := l.nodes[0]
	l.outside.serve(":90")
	db, site := l.service("db", 1, 0), l.service("site", 2, 8000)
	server, public := a.pod("db0", serving("db")), a.address+":8000"
	a.pod("site0", serving("site"))
	policy := link.Policy{
		Reaches:  slices.Concat(reaching("db").Reaches, reaching("site").Reaches),
		Internet: true, CIDRs: []link.CIDR{{Range: netip.MustParsePrefix(private + "/32")}},
	}
	client := a.pod("client", policy)
	open := func(from *host, address, answer string) func(want string) {
		flow := from.flow("tcp", address)
		flow(answer)
		return flow
	}
	toDB, toUnit, toSite := open(client.host, db, "db0"), open(client.host, server.at(80), "db0"), open(client.host, site, "site0")
	toInternet, toPrivate := open(client.host, internet+":90", "outside"), open(client.host, private+":90", "outside")
	toPublic, visitor := open(client.host, public, "site0"), open(l.outside, public, "site0")

	policy.Internet = false
	client.setPolicy(policy)
	toInternet("refused")
	toPrivate("outside")
	toPublic("site0")
	toUnit("db0")

	// As control does it: the node hears no more of a service that none of its pods uses.
	policy.Reaches = reaching("site").Reaches
	a.update(link.Network{Services: map[string]*link.Service{"db": nil}, Policies: map[string]*link.Policy{"client": &policy}})
	toDB("refused")
	toUnit("refused")
	visitor("site0")

	l.service("site", 2, 8001)
	visitor("refused")
	toPublic("refused")

	// The next changes come while the agent is away.
	visitor = open(l.outside, a.address+":8001", "site0")
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	saved.Policies["client"].CIDRs, saved.Services["site"].Ports[0].Public = nil, 0
	a.call("Restart", Restart{Start{a.config, a.pods}, saved, netip.MustParseAddr("10.64.0.99")}, nil)
	a.call("Step", Step{}, nil)
	toPrivate("refused")
	visitor("refused")
	toSite("site0")
}

// BenchmarkAStartAfterARemoval times the wait of a pod's start on a node that tracks 200,000 flows.
func BenchmarkAStartAfterARemoval(b *testing.B) {
	l := newLab(b, 1, "echo 3600 >../netfilter/nf_conntrack_udp_timeout")
	a := l.nodes[0]
	for range 4 {
		conn := a.udpSocket()
		for port := range uint16(50_000) {
			_, err := conn.WriteToUDPAddrPort(nil, netip.AddrPortFrom(netip.MustParseAddr(internet), 1000+port))
			must.Do(b, err)
		}
	}
	for _, name := range []string{"start", "start and clearing"} {
		b.Run(name, func(b *testing.B) {
			address := netip.MustParseAddr("10.64.0.9")
			for b.Loop() {
				step := Step{Pods: map[string]*Pod{address.String(): nil, address.Next().String(): {Address: address.Next()}}}
				address = address.Next()
				if name == "start" {
					step.Starting = address
				}
				a.call("Step", step, nil)
			}
			a.call("Step", Step{Pods: map[string]*Pod{address.String(): nil}}, nil)
		})
	}
}
