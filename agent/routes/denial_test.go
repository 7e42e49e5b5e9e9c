package routes_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/link"
)

func TestEveryRefusedDatagramOfAPodIsAnswered(t *testing.T) {
	l := newLab(t, 2, "")
	a, b := l.nodes[0], l.nodes[1]
	web, idle := l.service("web", 1, 0), l.service("idle", 2, 0)
	policy := reaching("web")
	policy.Reaches = append(policy.Reaches, reaching("idle").Reaches...)
	client, far := a.pod("client", policy), b.pod("far", serving("web"))
	client.expect("udp", web, "far")
	far.setReady(false)
	for i := 0; i < 100 && !t.Failed(); i++ {
		for _, closed := range []string{internet + ":80", idle, web} {
			client.expect("udp", closed, "refused")
		}
	}

	t.Log("strangers get as few answers as the kernel gave them")
	l.outside.expect("udp", a.address+":9", "refused")
	eventually(t, "a stranger goes unanswered", func() bool {
		return l.outside.ask("udp", a.address+":9", 200*time.Millisecond) == "silence"
	})
}

func TestABroadcastDoesNotReachTheNodesServices(t *testing.T) {
	a := newLab(t, 1, "").nodes[0]
	a.serve(":80")
	for name, policy := range map[string]link.Policy{
		"online": {Internet: true},
		"lan":    {CIDRs: []link.CIDR{{Range: netip.MustParsePrefix("192.0.2.0/24")}}},
	} {
		var conn net.PacketConn // unconnected, since an answer would come from another address
		must.Do(t, a.pod(name, policy).InNetwork(func() (err error) { conn, err = net.ListenPacket("udp4", ":0"); return err }))
		defer conn.Close()
		_, err := conn.WriteTo([]byte(payload), net.UDPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.255:80")))
		must.Do(t, err)
		eventually(t, name+" is refused", func() bool { return len(a.report().Denials[name]) > 0 })
		must.Do(t, conn.SetDeadline(time.Now().Add(50*time.Millisecond)))
		if n, _, err := conn.ReadFrom(make([]byte, 64)); err == nil {
			t.Errorf("the node answered %s with %d bytes", name, n)
		}
	}
}

// Every packet of every stream pays for these rules.
func TestAnOpenFlowPassesEachHookAtItsFirstOrSecondRule(t *testing.T) {
	a := newLab(t, 1, "").nodes[0]
	for _, chain := range []string{"zero sources", "zero admit", "zero forward", "zero_guard forward"} {
		_, rules, _ := strings.Cut(a.run("nft list chain inet %s", chain), "policy accept;\n")
		if before, _, _ := strings.Cut(rules, " accept\n"); strings.Count(before, "\n") > 1 {
			t.Errorf("%s starts with:\n%s", chain, before)
		}
	}
}
