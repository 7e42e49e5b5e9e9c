package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// The forger is given another's address, which a pod's own processes have no capability to take.
func testForgedSources(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	target := c.Pod(serve(c.Zero, "sink",
		with(workload("sink", shell("c", stay), `"listens": [{"name": "udp", "port": 7777, "protocol": "udp"}]`), onBackNodes(1)))[0])
	owner, forger := caller(c, "owner", `{"workload": "sink", "port": "udp"}`), caller(c, "forger")
	lab.Shell(t, c.Nodes[0].Host, "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")
	sink := listenUDP(t, target, ":7777")
	own := listenUDP(t, owner, owner.Address.String()+":4000")
	if err := forger.InNetwork(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_nonlocal_bind", []byte("1"), 0) }); err != nil {
		t.Fatal(err)
	}
	forged := listenUDP(t, forger, owner.Address.String()+":4000")
	raw, _ := forged.SyscallConn()
	// Sending fails without it.
	_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_TRANSPARENT, 1) })

	// The owner's first datagram makes a flow, which the forged one then matches.
	for i, sender := range []*net.UDPConn{own, forged, own} {
		if _, err := sender.WriteToUDPAddrPort([]byte{byte(i)}, netip.AddrPortFrom(target.Address, 7777)); err != nil {
			t.Fatal(err)
		}
		if got := make([]byte, 1); sender == own {
			_ = sink.SetDeadline(time.Now().Add(lab.Timeout))
			if _, err := sink.Read(got); err != nil || got[0] != byte(i) {
				t.Fatalf("got the datagram %d, want %d: %v", got[0], i, err)
			}
		}
	}
}

func listenUDP(t *testing.T, pod *lab.Pod, address string) *net.UDPConn {
	var conn net.PacketConn
	if err := pod.InNetwork(func() (err error) { conn, err = net.ListenPacket("udp4", address); return err }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.UDPConn)
}

func testLinkLocal(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	const address = "169.254.7.7" // given to the lab's own outside host
	lab.Shell(t, c.Host, "ip address add "+address+"/32 dev lo")
	serveClientAddress(t, c.Host, address+":84")
	if _, err := lab.Get(t.Context(), c.Nodes[0].Host, "http://"+address+":84"); err != nil {
		t.Fatalf("the node itself: %v", err)
	}
	refused(t, caller(c, "open", `{"internet": true}`, `{"cidr": "0.0.0.0/0"}`), address+":84")
	statusSays(c, []string{"open"}, address+":84/tcp, 1 attempt: no pod can reach this address")
}

func testLateTarget(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	const calls = `{"workload": "late", "port": "http"}`
	early := caller(c, "early", calls)
	for range 2 {
		refused(t, early, "late:8080")
		statusSays(c, []string{"early"}, "there is no workload of this name")
		unit := serve(c.Zero, "late", with(httpd("late", httpPort, `"connects": [`+calls+`]`), onBackNodes(1)))[0]
		answeredBy(t, early.Get, "http://late:8080/", "late", unit)
		answeredBy(t, c.Pod(unit).Get, "http://late:8080/", "late", unit)
		if shown := succeeds(t, c, "status", "early"); strings.Contains(shown, "add to pod.connects") {
			t.Errorf("status asks for a line that the spec has:\n%s", shown)
		}
		c.Delete("late")
	}
}

// The caller's node still has a WireGuard session with the machine as it was.
func testReboot(t *testing.T, c *lab.Cluster, client *lab.Pod) {
	n, before := c.Nodes[1], c.Units("web")
	answeredBy(t, client.Get, webURL, "web", before...)
	c.Reboot(n)
	unit := unitOn(c.WaitUnits("web", "to have a new pod", func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.State != api.UnitReady || u.Pod == unitOn(before, n).Pod })
	}), n)
	c.Eventually(func() error {
		_, err := client.Get(t.Context(), fmt.Sprintf("http://%s:8080/", unit.Address))
		if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a ready unit is silent: %v", err)
		}
		return err
	})
}

func TestAPublicPortAnswersWhereItIsShownOnAMachineWithOnlyLoopback(t *testing.T) {
	z := start(t)
	unit := serve(z, "site", httpd("site", `{"name": "http", "port": 8080, "public": {"port": 80}}`))[0]
	z.Eventually(func() error {
		_, err := lab.Get(t.Context(), z.Host, fmt.Sprintf("http://%s:%d/", unit.Ports[0].Host, unit.Ports[0].Port))
		return err
	})
}
