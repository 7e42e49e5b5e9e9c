package routes_test

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	rig "github.com/zero/zero/test/lab"
)

func TestAFlushedTableFailsClosedAndIsRepaired(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	db := l.service("db", 1, 0)
	server, client, stranger := a.pod("db0", serving("db")), a.pod("client", reaching("db")), a.pod("stranger", link.Policy{})
	a.serve(":80")
	open := client.flow("tcp", db)
	open("db0")
	// Hosts save their rules as text and load them again.
	stranger.expect("tcp", db, "refused")
	a.run("nft list ruleset >%s/saved", a.Dir)
	l.outside.run("nft --check -f %s/saved", a.Dir)
	for _, damage := range []string{"flush ruleset", "flush table inet zero", "flush set inet zero reaches",
		"add table inet zero { flags dormant; }"} {
		eventually(t, "the table is whole", func() bool { return strings.HasPrefix(client.ask("tcp", db, testTimeout/100), "db0") })
		a.run("nft '%s'", damage)
		stranger.expect("tcp", server.at(80), "refused")
	}
	eventually(t, "the table is whole", func() bool { return strings.HasPrefix(client.ask("tcp", db, testTimeout/100), "db0") })
	open("db0")

	t.Log("with the agent away, nothing repairs it")
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	a.run("nft flush ruleset")
	stranger.expect("tcp", server.at(80), "refused")
	stranger.expect("tcp", a.gateway+":80", "refused")
	open("db0")
	a.start()
	a.update(saved)
	client.expect("tcp", db, "db0")
	open("db0")
}

func TestTrafficOutlivesTheAgentAndComesBackWithTheKeeper(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	b.pod("far", serving("web"))
	tcp, udp := client.flow("tcp", web), client.flow("udp", web)
	works := func() {
		t.Helper()
		client.expect("tcp", web, "far")
		tcp("far")
		udp("far")
		if got := client.lookUp("udp", "web"); got != "10.96.0.1" {
			t.Errorf("web is %s", got)
		}
	}
	works()
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	works()
	a.start()
	works()
	a.update(saved)
	works()
	a.call("RestartKeeper", None{}, nil)
	works()
	a.update(link.Network{Snapshot: true})
	client.expect("tcp", web, "refused")
}

func TestANewAgentRefusesNoConnectionWhileItWritesTheTable(t *testing.T) {
	l := newLab(t, 1, "")
	a := l.nodes[0]
	web := l.service("web", 1, 0)
	client := a.pod("client", reaching("web"))
	a.pod("web0", serving("web"))
	client.expect("tcp", web, "web0")
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	for range 20 {
		a.call("Stop", None{}, nil)
		a.start()
		written, stop := context.WithCancel(t.Context())
		var calling sync.WaitGroup
		calling.Go(func() {
			for written.Err() == nil {
				client.expect("tcp", web, "web0")
			}
		})
		a.update(saved)
		stop()
		calling.Wait()
	}
}

func TestBesideAnotherFirewall(t *testing.T) {
	const others = "iptables -P FORWARD DROP; iptables -A FORWARD -j REJECT; iptables -P INPUT DROP; " +
		"iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT; iptables -A INPUT -p udp --dport 51871 -j ACCEPT"
	l := newLab(t, 2, others)
	a, b := l.nodes[0], l.nodes[1]
	web := l.service("web", 1, 443)
	client, far := a.pod("client", reaching("web")), b.pod("far", serving("web"))
	ours := func() bool { return strings.Count(a.run("iptables -S"), "--comment zero") == 6 }
	for _, reload := range []string{"true", "iptables-save >/run/saved; iptables-restore </run/saved", "iptables -F; " + others} {
		a.run("%s", reload)
		a.update(link.Network{})
		eventually(t, "iptables leaves our links alone", ours)
		client.expect("tcp", web, "far")
		client.expect("tcp", far.at(81), "refused")
		l.outside.expect("tcp", a.address+":443", "far")
		client.lookUp("udp", "web")
	}
	a.run("nft 'add table inet strict; add chain inet strict gate { type filter hook forward priority 0; policy drop; }'")
	const rules = `iifname { "zv*", "zero-mesh" } accept; oifname { "zv*", "zero-mesh" } accept`
	a.warns(`"gate" of the table "strict"`, rules)
	a.run("nft 'table inet strict { chain gate { %s; }; }'", rules)
	a.warns()
	client.expect("tcp", web, "far")
	l.outside.expect("tcp", a.address+":443", "far")

	a.run("iptables -D INPUT -p udp --dport 51871 -j ACCEPT")
	a.warns("iptables -I INPUT -p udp --dport 51871 -j ACCEPT")
	a.run("iptables -N ufw-user-input; iptables -A INPUT -j ufw-user-input")
	a.warns("ufw allow 51871/udp")
	a.run("iptables -A ufw-user-input -p udp --dport 51871 -j ACCEPT")
	a.warns()
}

func TestBesideFirewalld(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2, rig.Firewalld(nil, nil))
	a, b := l.nodes[0], l.nodes[1]
	web := l.service("web", 1, 443)
	l.outside.serve(internet + ":80")
	policy := reaching("web")
	policy.Internet = true
	client, far := a.pod("client", policy), b.pod("far", serving("web"))
	if got := client.ask("tcp", a.gateway+":53", testTimeout); !strings.Contains(got, "no route to host") {
		t.Errorf("DNS through firewalld gives %q", got)
	}
	for _, n := range l.nodes {
		n.warns("firewall-cmd --permanent --zone=trusted --add-interface=zv+ --add-interface=zero-mesh && firewall-cmd --reload",
			"firewall-cmd --permanent --add-port=51871/udp")
		n.run("%s", rig.Firewalld([]string{"51871/udp"}, []string{"zv+", "zero-mesh"}))
		n.warns()
	}
	client.expect("tcp", far.at(80), "far")
	client.expect("tcp", internet+":80", "outside")
	l.outside.expect("tcp", a.address+":443", "far")
	if got := client.lookUp("udp", "web") + ":80"; got != web {
		t.Errorf("web is %s", got)
	}
}

func TestTheNodeRoutesForOthersOnlyIfItDidBefore(t *testing.T) {
	for prepare, want := range map[string]string{"": "silence", "echo 1 >ip_forward": "behind"} {
		l := newLab(t, 1, prepare)
		a, behind := l.nodes[0], newHost(t, "behind")
		a.run("ip link add eth1 type veth peer name eth0 netns %s; ip addr add 172.20.0.1/24 dev eth1; ip link set eth1 up",
			behind.Proc("ns/net"))
		behind.run("ip addr add 172.20.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 172.20.0.1")
		behind.serve(":80")
		l.outside.run("ip route add default via %s", a.address)
		web := l.service("web", 1, 0)
		server := a.pod("web0", serving("web"))
		a.expect("tcp", "172.20.0.2:80", "behind")
		l.outside.expect("tcp", "172.20.0.2:80", want)
		l.outside.expect("tcp", server.at(80), "silence")
		l.outside.expect("tcp", web, "silence")
		a.call("Stop", None{}, nil)
		a.start()
		a.update(link.Network{Snapshot: true})
		l.outside.expect("tcp", "172.20.0.2:80", want)
	}
}

func TestRemovalLeavesNothing(t *testing.T) {
	const look = "{ nft list tables; iptables -S; ip -4 -o addr; ip -4 route show table all; ls /sys/class/net; " +
		"cd /proc/sys/net/ipv4; cat ip_forward icmp_ratemask ../netfilter/*close_wait; } | sed s/.linkdown//"
	l := newLab(t, 2, "iptables -P FORWARD DROP; "+look+" >/run/before")
	a := l.nodes[0]
	a.pod("client", link.Policy{})
	must.Do(t, a.InNetwork(func() error { return podnet.Remove("client") }))
	a.call("Remove", None{}, nil)
	if before, after := a.run("cat /run/before"), a.run(look); before != after {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestForwardingAndRoutesAreRepaired(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "echo 1 >ip_forward")
	a := l.nodes[0]
	db := l.service("db", 1, 0)
	a.pod("db0", serving("db"))
	client := a.pod("client", reaching("db"))
	open := client.flow("tcp", db)
	const look = "cat /proc/sys/net/ipv4/ip_forward; ip route show dev lo; ip -4 -o addr show dev lo"
	whole := a.run(look)
	for _, damage := range []string{
		"echo 0 >/proc/sys/net/ipv4/ip_forward", "echo 0 >/proc/sys/net/ipv4/conf/all/forwarding",
		"ip route del " + ranges.Services.String(), "ip addr del " + a.gateway + "/32 dev lo",
	} {
		a.run("%s", damage)
		eventually(t, damage+" is undone", func() bool { return a.run(look) == whole })
		client.expect("tcp", db, "db0")
		a.expect("tcp", db, "db0")
		open("db0")
	}
	if rules := a.run("nft list chain inet zero forward"); !strings.Contains(rules, "meta nfproto ipv4 drop") {
		t.Errorf("a machine whose forwarding was turned off routes for others:\n%s", rules)
	}
	const setting = "/proc/sys/net/ipv4/conf/eth0/forwarding"
	a.run("echo 0 >%s", setting)
	a.warns("write 1 to " + setting)
	a.run("echo 1 >%s", setting)
	a.warns()
}

func TestOtherRoutesToTheClustersRanges(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1, "ip route add 10.0.0.0/8 via "+router)
	a := l.nodes[0]
	l.outside.run("ip addr add 10.1.2.3 dev lo")
	l.outside.serve("10.1.2.3:80")
	db := l.service("db", 1, 0)
	a.pod("db0", serving("db"))
	client := a.pod("client", reaching("db"))
	client.expect("tcp", db, "db0")
	a.expect("tcp", "10.1.2.3:80", "outside")
	a.warns()

	t.Log("a route that comes later is a warning, and does not keep the next agent from its pods")
	a.run("ip route add 10.70.0.0/24 via %s", router)
	a.warns("10.70.0.0/24")
	var saved link.Network
	a.call("Snapshot", None{}, &saved)
	a.call("Stop", None{}, nil)
	a.start()
	a.update(saved)
	a.warns("10.70.0.0/24")
	client.expect("tcp", db, "db0")
	a.run("ip route del 10.70.0.0/24")
	a.warns()

	t.Log("a table that is consulted first needs the rules that the warning gives")
	a.run("ip route add 10.0.0.0/8 via %s table 52; ip rule add lookup 52 priority 5270", router)
	for _, r := range []netip.Prefix{ranges.Services, ranges.Pods} {
		a.warns("ip rule add to 10.", " lookup main priority 1")
		a.run("ip rule add to %s lookup main priority 1", r)
	}
	a.warns()
	client.expect("tcp", db, "db0")
}
