package trace_test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/network/nft/trace"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// The kernel is the oracle: each ruleset is loaded, and a real connection is tried through it.
func TestATraceAgreesWithTheKernel(t *testing.T) {
	server, client := lab.NewHost(t), lab.NewHost(t)
	lab.Shell(t, server, "ip link add lan type veth peer name eth0 netns "+client.Proc("ns/net")+"; ip addr add 192.0.2.1/24 dev lan; "+
		"ip link set lan up")
	lab.Shell(t, client, "ip addr add 192.0.2.2/24 dev eth0; ip link set eth0 up")
	listener, err := server.Listen("tcp4", ":7443")
	must.Do(t, err)
	defer listener.Close()
	// Every ruleset rejects what it does not accept, so that no result rests on a timeout.
	const reject = "reject with tcp reset"
	nft := func(rules string) string {
		return "nft -f - <<'END'\ntable inet t {\nset empty { type inet_service; }\nchain no { " + reject + "; }\nchain yes { accept; }\n" +
			"chain back { tcp dport 7443 return; accept; }\nchain c { type filter hook input priority 0; ct state established accept; " +
			rules + "; }\n}\nEND\n"
	}
	iptables := func(rule string) string {
		return "iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -A INPUT " + rule +
			"; iptables -A INPUT -p tcp -j REJECT --reject-with tcp-reset"
	}
	scripts := []string{nft(reject) + "nft 'add table inet t { flags dormant; }'"}
	for _, rule := range []string{
		"ct state established,related accept", "ct state new accept", "ct status dnat accept",
		"ct state vmap { established : accept, new : jump no }; accept", "ct state vmap { invalid : drop, new : goto yes }",
		"iif lo accept", `iifname "la*" accept`, `iifname != "lan" accept`, `iifname { "lo", "lan" } accept`, "meta nfproto ipv6 accept",
		"tcp dport { 22, 443 } accept", "tcp dport { 22, 7000-7443 } accept", "tcp dport { 22-7442, 7444-65535 } accept",
		"tcp dport 7000-8000 accept", "tcp dport != 7000-8000 accept", "tcp dport != { 22, 443 } accept", "tcp dport @empty accept",
		"udp dport 7443 accept", "meta l4proto . th dport { tcp . 7443, udp . 53 } accept", "meta l4proto . th dport { udp . 7443 } accept",
		"ip saddr 192.0.2.0/24 accept", "ip saddr 192.0.2.128/25 accept", "ip protocol icmp limit rate 1/second accept",
		"fib daddr type local accept", "jump back", "goto back", "counter jump yes",
	} {
		scripts = append(scripts, nft(rule+"; "+reject))
	}
	for _, rule := range []string{
		"-m conntrack --ctstate RELATED,ESTABLISHED", "-m state --state NEW -m comment --comment why", "-m conntrack ! --ctstate NEW",
		"-p tcp --dport 7443", "-p tcp --dport 22", "-p udp --dport 7443", "-p tcp --sport 67 --dport 68",
		"-p tcp -m multiport --dports 80,443", "-p tcp -m multiport --dports 80,7000:8000", "-m addrtype --dst-type LOCAL",
	} {
		scripts = append(scripts, iptables(rule+" -j ACCEPT"))
	}
	passed := 0
	for _, script := range scripts {
		lab.Shell(t, server, "nft flush ruleset; "+script)
		conn, refused := client.Dial(t.Context(), "tcp", "192.0.2.1:7443")
		if refused == nil {
			passed++
			conn.Close()
		}
		must.Do(t, server.InNetwork(func() error {
			lan, err := net.InterfaceByName("lan")
			if err != nil {
				return err
			}
			rules, err := trace.Read(new(nftables.Conn))
			if err != nil {
				return err
			}
			dropping, err := rules.Dropping(trace.Packet{In: lan, Source: netip.MustParseAddr("192.0.2.2"),
				Protocol: unix.IPPROTO_TCP, Port: 7443})
			if (len(dropping) > 0) != (refused != nil) {
				t.Errorf("%d chains drop, and the kernel gives %v, after:\n%s", len(dropping), refused, script)
			}
			return err
		}))
	}
	if passed == 0 || passed == len(scripts) {
		t.Errorf("%d of %d connections passed", passed, len(scripts))
	}
}
