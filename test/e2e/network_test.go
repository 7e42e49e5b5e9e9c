package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// One cluster serves all of these. Its underlay is small, and each node drops forwarded packets by default, as under Docker.
func TestTheNetworkOfThreeNodes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.ClusterOptions{MTU: 1300, Prepare: "iptables -P FORWARD DROP"})
	units := serve(c.Zero, "web", with(httpd("web", httpPort+`, {"name": "admin", "port": 9090}`), onBackNodes(2)))
	client := caller(c, "client", callsWeb)
	answeredBy(t, client.Get, webURL, "web", units...)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *lab.Cluster, *lab.Pod)
	}{
		{"names", testNames}, {"first packet", testFirstPacket}, {"refusals", testRefusals}, {"namespaces", testNamespaces},
		{"egress", testEgress}, {"changes in place", testChangesInPlace}, {"made again", testMadeAgain},
		{"public ports", testPublicPorts}, {"UDP flows", testUDPFlows}, {"capture", testCapture}, {"flush", testFlush},
		{"forged sources", testForgedSources}, {"link-local", testLinkLocal}, {"late target", testLateTarget},
		{"any port", testAnyPort}, {"leased port", testLeasedPort}, {"reboot", testReboot},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c.For(t), client) })
	}
}

func testNames(t *testing.T, c *lab.Cluster, client *lab.Pod) {
	for _, unit := range c.Units("web") {
		answeredBy(t, client.Get, "http://"+unit.Key+".web:8080/", "web", unit)
		equal(t, "glibc's page", output(t, c.Zero, "client", client.Unit, "wget -qO- http://"+unit.Key+".web.default.zero.internal:8080/"),
			"web-"+unit.Key)
	}
	if conf := output(t, c.Zero, "client", client.Unit, "cat /etc/resolv.conf"); strings.Contains(conf, "ndots:5") {
		t.Errorf("resolv.conf: %s", conf)
	}
}

// The job lands on a node that its target has never exchanged a packet with, and tries once.
func testFirstPacket(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	target := serve(c.Zero, "target", with(httpd("target", httpPort), onFront))[0]
	c.Apply(with(workload("once", shell("c", "wget -qO- http://target:8080/ && ! wget -qO- http://"+lab.InternetAddress),
		`"connects": [{"workload": "target", "port": 8080}]`), `"kind": "job", "settings": {"nodes": {"zone": "b"}}`))
	contains(t, c.Logs("once", c.WaitState("once", api.WorkloadSucceeded)[0].Key, ""), "target-"+target.Key, "Connection refused")
}

func statusSays(c *lab.Cluster, args []string, parts ...string) {
	c.Eventually(func() error {
		shown := c.CLI(append([]string{"status"}, args...)...).Stdout
		for _, part := range parts {
			if !strings.Contains(shown, part) {
				return fmt.Errorf("want %q in:\n%s", part, shown)
			}
		}
		return nil
	})
}

func testRefusals(t *testing.T, c *lab.Cluster, client *lab.Pod) {
	stranger, unit := caller(c, "stranger"), c.Units("web")[0]
	refused(t, stranger, "web:8080")
	refused(t, stranger, unit.Address.String()+":8080")
	refused(t, client, "web:9090")
	refused(t, client, unit.Key+".web:22")
	statusSays(c, []string{"stranger"}, `web, `,
		`web:8080/tcp, 1 attempt: to allow it, add to pod.connects {"workload": "web", "port": "http"}`)
	statusSays(c, []string{"client"}, `{"workload": "web", "port": "admin"}`, "web:22/tcp, 1 attempt: add the port to the listens of web")
	statusSays(c, nil, "refused: see `zero status stranger`")

	c.Apply(with(httpd("idle", httpPort), onBackNodes(0)))
	caller(c, "stranger", callsWeb, `{"workload": "idle", "port": "http"}`)
	answeredBy(t, stranger.Get, webURL, "web", c.Units("web")...)
	refused(t, stranger, "idle:8080")
}

func testNamespaces(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	const address = "ledger.billing.zero.internal:8080"
	succeeds(t, c, "namespace", "create", "billing")
	ledger := func(from string) api.Unit {
		return serve(c.Zero, "billing/ledger",
			with(httpd("ledger", `{"name": "http", "port": 8080, "from": [`+from+`]}`), `"namespace": "billing"`, onBackNodes(1)))[0]
	}
	unit := ledger(`{"namespace": "default", "workload": "other"}`)
	shop := caller(c, "shop", `{"workload": "ledger", "namespace": "billing", "port": "http"}`)
	refused(t, shop, address)
	refused(t, shop, unit.Address.String()+":8080")
	statusSays(c, []string{"shop"}, `needs {"namespace": "default", "workload": "shop"} in its from`)
	answeredBy(t, shop.Get, "http://"+address, "ledger", ledger(`{"namespace": "default", "workload": "shop"}`))
}

// serveClientAddress serves each client its own address.
func serveClientAddress(t *testing.T, host *sealed.Host, address string) {
	listener, err := host.Listen("tcp4", address)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RemoteAddr)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

func testEgress(t *testing.T, c *lab.Cluster, client *lab.Pod) {
	for _, z := range []*lab.Zero{c.Zero, c.Nodes[0].Zero, c.Nodes[1].Zero} {
		serveClientAddress(t, z.Host, ":81")
	}
	serveClientAddress(t, c.Host, ":82")
	internet, private := lab.InternetAddress+":81", lab.PrivateAddress+":81"
	refused(t, client, internet)
	refused(t, client, private)
	cidr := `{"cidr": "` + lab.PrivateAddress + `/32", "ports": [{"port": 81, "protocol": "tcp"}]}`
	statusSays(c, []string{"client"}, `{"internet": true}`, cidr)

	crawler := caller(c, "crawler", `{"internet": true}`, cidr)
	for _, address := range []string{internet, private} {
		seen, err := crawler.Get(t.Context(), "http://"+address)
		contains(t, fmt.Sprint(seen, err), c.Nodes[0].Address+":")
	}
	for _, address := range []string{lab.PrivateAddress + ":82", lab.ControlAddress + ":81", c.Nodes[0].Address + ":81",
		c.Nodes[1].Address + ":81"} {
		refused(t, crawler, address)
	}
}

func testChangesInPlace(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	pod := caller(c, "mover", callsWeb)
	answeredBy(t, pod.Get, webURL, "web", c.Units("web")...)
	serveClientAddress(t, c.Host, ":85")
	outside := lab.InternetAddress + ":85"
	equal(t, "the pod", caller(c, "mover", callsWeb, `{"internet": true}`).Pod, pod.Pod)
	var conn net.Conn
	c.Eventually(func() (err error) {
		conn, err = pod.Dial(t.Context(), "tcp", outside)
		return err
	})
	defer conn.Close()

	equal(t, "the pod", caller(c, "mover", callsWeb).Pod, pod.Pod)
	c.Eventually(func() error {
		// The server waits for the end of the request's first line, so only Zero can end the connection.
		if _, err := conn.Write([]byte("x")); err == nil {
			return errors.New("the connection is still open")
		}
		return nil
	})
	refused(t, pod, outside)
	equal(t, "restarts", c.Units("mover")[0].Containers[0].Restarts, 0)
}

func testMadeAgain(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	spec := with(httpd("backend", httpPort), onBackNodes(1))
	first := serve(c.Zero, "backend", spec)
	proxy := caller(c, "proxy", `{"workload": "backend", "port": "http"}`)
	answeredBy(t, proxy.Get, "http://backend:8080/", "backend", first...)
	conn, err := proxy.Dial(t.Context(), "tcp", "backend:8080")
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	c.Delete("backend")
	answeredBy(t, proxy.Get, "http://"+conn.RemoteAddr().String(), "backend", serve(c.Zero, "backend", spec)...)
}

func testPublicPorts(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	outside := func(ctx context.Context, url string) (string, error) { return lab.Get(ctx, c.Host, url) }
	site := serve(c.Zero, "site", with(httpd("site", `{"name": "http", "port": 8080, "public": {"port": 80}}`), onBackNodes(2)))
	answeredBy(t, outside, "http://"+c.Nodes[0].Address, "site", site...)
	answeredBy(t, outside, "http://"+c.Nodes[1].Address, "site", unitOn(site, c.Nodes[1]))

	leased := map[string]bool{}
	for round := range 2 { // the second round's units come as the first's have just gone
		for _, unit := range serve(c.Zero, "game", with(httpd("game", `{"name": "http", "port": 8080, "public": {"per_unit": true}}`),
			`"settings": {"replicas": 2, "nodes": {"zone": "b"}}`)) {
			address := fmt.Sprintf("%s:%d", unit.Ports[0].Host, unit.Ports[0].Port)
			if leased[address] || !strings.HasPrefix(address, c.Nodes[2].Address+":2100") {
				t.Errorf("round %d leased %s, after %v", round, address, leased)
			}
			leased[address] = true
			answeredBy(t, outside, "http://"+address, "game", unit)
			contains(t, succeeds(t, c, "units", "game"), "http="+address+"/tcp")
		}
		c.Delete("game")
	}
}

// One socket sends throughout: before there is a unit, to the first, and to the one that replaces it.
func testUDPFlows(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	c.Apply(with(workload("echo", shell("c", stay), `"listens": [{"name": "udp", "port": 7777, "protocol": "udp"}]`), onBackNodes(0)))
	flow, err := caller(c, "player", `{"workload": "echo", "port": "udp"}`).Dial(t.Context(), "udp", "echo:7777")
	if err != nil {
		t.Fatal(err)
	}
	defer flow.Close()
	_, _ = flow.Write([]byte("early"))
	for _, change := range [][]string{{"scale", "echo", "1"}, {"restart", "echo"}} {
		succeeds(t, c, append(change, "--wait")...)
		server := listenUDP(t, c.Pod(c.WaitState("echo", api.WorkloadReady)[0]), ":7777")
		c.Eventually(func() error {
			_, sending := flow.Write([]byte("hello"))
			_ = server.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
			if _, _, err := server.ReadFrom(make([]byte, 16)); err != nil {
				return errors.Join(sending, err)
			}
			return nil
		})
		server.Close()
	}
}

// The large page also shows that full segments cross the small underlay.
func testCapture(t *testing.T, c *lab.Cluster, client *lab.Pod) {
	frames := lab.Capture(t, c.Nodes[0].Host, "eth0")
	page, err := client.Get(t.Context(), webURL+"large")
	if err != nil || len(page) != 300000 || !strings.HasPrefix(page, clearWords) {
		t.Fatalf("got %d bytes: %v", len(page), err)
	}
	if seen := frames(); len(seen) < len(page) || bytes.Contains(seen, []byte(clearWords)) {
		t.Errorf("the capture has %d bytes, and the page's words %d times", len(seen), bytes.Count(seen, []byte(clearWords)))
	}
}

func testFlush(t *testing.T, c *lab.Cluster, client *lab.Pod) {
	serveClientAddress(t, c.Host, ":83")
	for _, n := range c.Nodes {
		lab.Shell(t, n.Host, "nft flush ruleset; iptables -P FORWARD DROP")
		if page, err := quickly(t, client, "http://"+lab.InternetAddress+":83"); err == nil {
			t.Errorf("a flush let the pod out, as %s", page)
		}
	}
	answeredBy(t, client.Get, webURL, "web", c.Units("web")...)
}

func quickly(t *testing.T, pod *lab.Pod, url string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	return pod.Get(ctx, url)
}
