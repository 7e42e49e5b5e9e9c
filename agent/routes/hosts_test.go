package routes_test

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	rig "github.com/zero/zero/test/lab"
)

// More addresses of the lab's own outside host.
const second, third = "203.0.113.10", "203.0.113.11"

func connectsToHosts(hosts ...link.EgressHost) link.Policy { return link.Policy{Hosts: hosts} }

// newNamedLab has names for the outside's addresses, and for its nodes'.
func newNamedLab(t *testing.T, nodes int) (*lab, *rig.Resolver) {
	l := newLab(t, nodes, "")
	l.outside.run("ip addr add %s dev lo; ip addr add %s dev lo", second, third)
	for _, address := range []string{internet, second, third, private, linkLocal} {
		l.outside.serve(address + ":80")
		l.outside.serve(address + ":81")
	}
	answers := map[string][]string{
		"www.example.test": {
			"www.example.test. 86400 CNAME edge.cdn.test.", "stray.test. 86400 A " + third,
			"one.cdn.test. 86400 A " + second, "edge.cdn.test. 86400 CNAME one.cdn.test.",
		},
		"loop.example.test": {"loop.example.test. 5 CNAME loop.example.test."},
	}
	for name, address := range map[string]string{
		"api.test": internet, "other.test": third, "example.test": third, "private.example.test": private, "local.example.test": linkLocal,
		"own.example.test": l.nodes[0].address, "peer.example.test": l.nodes[nodes-1].address,
	} {
		answers[name] = []string{name + ". 5 A " + address}
	}
	return l, rig.ServeNames(t, l.outside.Host, router, answers)
}

func (p *pod) query(name string, kind uint16) *dns.Msg {
	conn, err := p.Dial(context.Background(), "udp", p.node.gateway+":53")
	must.Do(p.t, err)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: testTimeout}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", kind), &dns.Conn{Conn: conn})
	must.Do(p.t, err)
	return reply
}

func (p *pod) resolves(network, name, want string) {
	p.t.Helper()
	if got := p.lookUp(network, name); got != want {
		p.t.Errorf("%s: %s is %s, want %s", p.name, name, got, want)
	}
}

func TestAHostOpensOnlyWhatItsOwnPodHasLookedUp(t *testing.T) {
	t.Parallel()
	l, resolver := newNamedLab(t, 2)
	a, b := l.nodes[0], l.nodes[1]
	a.serve(":80")
	b.serve(":80")
	policy := connectsToHosts(link.EgressHost{Host: "api.test", Ports: []link.Port{tcp80}}, link.EgressHost{Host: "*.example.test"})
	box, twin, closed := a.pod("box", policy), a.pod("twin", policy), a.pod("closed", link.Policy{})

	box.expect("tcp", internet+":80", "refused")
	box.resolves("tcp", "API.test", internet)
	box.expect("tcp", internet+":80", "outside "+a.address)
	box.expect("tcp", internet+":81", "refused")
	box.expect("udp", internet+":80", "refused")
	twin.expect("tcp", internet+":80", "refused")
	closed.expect("tcp", internet+":80", "refused")

	t.Log("a chain of aliases opens its end, and no stray record does")
	if reply := box.query("www.example.test", dns.TypeA); len(reply.Answer) != 1 ||
		reply.Answer[0].String() != "www.example.test.\t60\tIN\tA\t"+second {
		t.Errorf("the answer is %v", reply)
	}
	box.expect("udp", second+":81", "outside")
	box.expect("tcp", third+":80", "refused")
	box.resolves("udp", "loop.example.test", "NOERROR")
	box.resolves("udp", "missing.example.test", "NXDOMAIN")
	if reply := box.query("api.test", dns.TypeAAAA); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) > 0 {
		t.Errorf("the answer for IPv6 is %v", reply)
	}

	t.Log("no name opens a private, link-local or node's address")
	for name, address := range map[string]string{"private": private, "local": linkLocal, "own": a.address, "peer": b.address} {
		box.resolves("udp", name+".example.test", address)
		box.expect("tcp", address+":80", "refused")
	}

	t.Log("other names stay on the node, even beside a cidr")
	policy.CIDRs = []link.CIDR{{Range: netip.MustParsePrefix(private + "/32")}}
	box.setPolicy(policy)
	box.expect("tcp", private+":80", "outside")
	before := resolver.Asked()
	for _, name := range []string{"other.test", "example.test", "badexample.test", `a\.example.test`, "x.api.test", "one.cdn.test"} {
		box.resolves("udp", name, "NXDOMAIN")
		box.query(name, dns.TypeTXT)
	}
	closed.resolves("udp", "other.test", "NXDOMAIN")
	if asked := resolver.Asked(); !slices.Equal(asked, before) || slices.Contains(asked, "AAAA api.test") {
		t.Errorf("the resolver was asked %q", asked)
	}

	t.Log("the next pod at an address inherits nothing")
	delete(a.pods, "box")
	a.update(link.Network{Policies: map[string]*link.Policy{"next": &policy}})
	a.call("Step", Step{Pods: map[string]*Pod{"box": nil}}, nil)
	a.call("Step", Step{Pods: map[string]*Pod{"next": {Address: box.address}}}, nil)
	box.expect("tcp", internet+":80", "refused")
	if table := a.run("nft list table inet zero_names"); strings.Contains(table, "elements") {
		t.Errorf("something is left open:\n%s", table)
	}
}

func TestFlowsToHostsOutlastARestartAndEndWithTheirEntry(t *testing.T) {
	t.Parallel()
	l, _ := newNamedLab(t, 1)
	a := l.nodes[0]
	api, all := link.EgressHost{Host: "api.test"}, link.EgressHost{Host: "*.example.test"}
	box := a.pod("box", connectsToHosts(api, all))
	box.resolves("udp", "api.test", internet)
	toAPI, toAPIAt81 := box.flow("tcp", internet+":80"), box.flow("tcp", internet+":81")

	t.Log("look-ups work while the agent is away, and the next one keeps their flows")
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	box.resolves("udp", "www.example.test", second)
	toSite, datagrams := box.flow("tcp", second+":80"), box.flow("udp", second+":80")
	datagrams("outside")
	a.call("Restart", Restart{Start{a.config, a.pods}, saved, netip.MustParseAddr("10.64.0.99")}, nil)
	a.call("Step", Step{}, nil)
	toAPIAt81("outside")
	if flows := box.trackedFlows(); flows < 4 {
		t.Errorf("%d of the pod's flows are left", flows)
	}

	t.Log("a narrower entry keeps what it covers")
	api.Ports, all.Host = []link.Port{tcp80}, "www.example.test"
	box.setPolicy(connectsToHosts(api, all))
	toAPIAt81("refused")
	toSite("outside")
	box.setPolicy(connectsToHosts(api))
	toSite("refused")
	datagrams("refused")
	box.expect("tcp", second+":80", "refused")
	toAPI("outside")

	t.Log("a flushed firewall comes back with what was open")
	a.run("nft flush ruleset")
	eventually(t, "the host is reached again", func() bool {
		return strings.HasPrefix(box.ask("tcp", internet+":80", testTimeout), "outside")
	})
	box.setPolicy(link.Policy{})
	toAPI("refused")
	a.warns()
}

func TestInternetTakesPorts(t *testing.T) {
	t.Parallel()
	l, _ := newNamedLab(t, 1)
	box := l.nodes[0].pod("box", link.Policy{Internet: true})
	kept, cut := box.flow("tcp", internet+":80"), box.flow("tcp", internet+":81")
	box.setPolicy(link.Policy{Internet: true, InternetPorts: []link.Port{tcp80}, Hosts: []link.EgressHost{{Host: "www.example.test"}}})
	kept("outside")
	cut("refused")
	box.resolves("udp", "other.test", third)
	box.expect("tcp", third+":80", "outside")
	box.expect("tcp", third+":81", "refused")
	box.expect("udp", third+":80", "refused")
	box.expect("tcp", private+":80", "refused")
	box.resolves("udp", "www.example.test", second)
	box.expect("tcp", second+":81", "outside")
}
