package routes_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/miekg/dns"

	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	rig "github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// All of these are addresses of the lab's own outside host.
const (
	router      = "192.0.2.1"
	internet    = "203.0.113.9"
	private     = "192.168.7.7"
	linkLocal   = "169.254.7.7"
	testTimeout = rig.Timeout
)

var (
	ranges = link.Ranges{Pods: netip.MustParsePrefix("10.64.0.0/12"), Services: netip.MustParsePrefix("10.96.0.0/16")}
	tcp80  = link.Port{Protocol: spec.TCP, Number: 80}
	udp80  = link.Port{Protocol: spec.UDP, Number: 80}
)

func waitFor(condition func() bool) bool {
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !waitFor(condition) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

type host struct {
	*sealed.Host
	t    testing.TB
	name string
}

func newHost(t testing.TB, name string) *host { return &host{rig.NewHost(t), t, name} }

func (h *host) run(format string, args ...any) string {
	h.t.Helper()
	return rig.Shell(h.t, h.Host, fmt.Sprintf(format, args...))
}

// serve answers each TCP write and each datagram with the host's name and the client's address.
func (h *host) serve(address string) {
	greeting := func(client net.Addr) []byte {
		return []byte(h.name + " " + netip.MustParseAddrPort(client.String()).Addr().String())
	}
	listener, err := h.Listen("tcp4", address)
	must.Do(h.t, err)
	var packets net.PacketConn
	must.Do(h.t, h.InNetwork(func() (err error) { packets, err = net.ListenPacket("udp4", address); return err }))
	h.t.Cleanup(func() { listener.Close(); packets.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for buffer := make([]byte, 64); ; {
					if _, err := conn.Read(buffer); err != nil {
						return
					}
					_, _ = conn.Write(greeting(conn.RemoteAddr()))
				}
			}()
		}
	}()
	go func() {
		buffer := make([]byte, 64)
		for _, client, err := packets.ReadFrom(buffer); err == nil; _, client, err = packets.ReadFrom(buffer) {
			_, _ = packets.WriteTo(greeting(client), client)
		}
	}()
}

const payload = "a payload to look for"

// outcome words what became of an attempt.
func outcome(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		return "refused"
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return "silence"
	}
	return err.Error()
}

func exchange(conn net.Conn, wait time.Duration) string {
	_ = conn.SetDeadline(time.Now().Add(wait))
	if _, err := io.WriteString(conn, payload); err != nil {
		return outcome(err)
	}
	buffer := make([]byte, 64)
	n, err := conn.Read(buffer)
	if err != nil {
		return outcome(err)
	}
	return string(buffer[:n])
}

func (h *host) ask(network, address string, wait time.Duration) string {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	conn, err := h.Dial(ctx, network, address)
	if err != nil {
		return outcome(err)
	}
	defer conn.Close()
	return exchange(conn, wait)
}

// expect takes the start of the answer, "refused" or "silence".
func (h *host) expect(network, address, want string) {
	h.t.Helper()
	wait := testTimeout
	if want == "silence" {
		wait = 200 * time.Millisecond
	}
	if got := h.ask(network, address, wait); !strings.HasPrefix(got, want) {
		h.t.Errorf("%s to %s/%s: got %q, want %q", h.name, address, network, got, want)
	}
}

// flow opens a connection, and gives a check of who answers on it now.
func (h *host) flow(network, address string) func(want string) {
	conn, err := h.Dial(context.Background(), network, address)
	must.Do(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	return func(want string) {
		h.t.Helper()
		if got := exchange(conn, testTimeout); !strings.HasPrefix(got, want) {
			h.t.Errorf("the flow from %s to %s/%s: got %q, want %q", h.name, address, network, got, want)
		}
	}
}

func (h *host) spread(address string, times int) map[string]int {
	counts := map[string]int{}
	for range times {
		name, _, _ := strings.Cut(h.ask("tcp", address, testTimeout), " ")
		counts[name]++
	}
	return counts
}

// lab is some nodes on one link with the outside, which is also their router.
type lab struct {
	t       testing.TB
	outside *host
	nodes   []*node
	// sequence is control's.
	sequence uint64
}

type node struct {
	*host
	lab     *lab
	config  routes.Config
	client  *rpc.Client
	peer    link.Peer
	pods    map[string]Pod
	address string
	gateway string
}

type pod struct {
	*host
	node     *node
	address  netip.Addr
	workload string
}

// newLab runs prepare on each node's host before Zero starts there.
func newLab(t testing.TB, nodes int, prepare string) *lab {
	l := &lab{t: t, outside: newHost(t, "outside")}
	l.outside.run("ip link add lan type bridge; ip addr add %s/24 dev lan; ip link set lan up; for a in %s %s %s; "+
		"do ip addr add $a dev lo; done",
		router, internet, private, linkLocal)
	for i := range nodes {
		n := l.newNode(fmt.Sprintf("192.0.2.%d", 11+i))
		l.attach(n.host, n.address)
		n.boot(prepare)
	}
	l.introduce()
	return l
}

// attach puts a host on the outside's link.
func (l *lab) attach(h *host, address string) {
	l.outside.run("ip link add to-%s type veth peer name eth0 netns %s; ip link set to-%[1]s master lan up", h.name, h.Proc("ns/net"))
	h.run("ip addr add %s/24 dev eth0; ip link set eth0 up; ip route add default via %s", address, router)
}

func (l *lab) newNode(address string) *node {
	i := len(l.nodes)
	n := &node{host: newHost(l.t, string(rune('a'+i))), lab: l, pods: map[string]Pod{}, address: address}
	subnet, public := netip.MustParsePrefix(fmt.Sprintf("10.64.%d.0/22", 4*i)), netip.MustParseAddr(n.address)
	n.gateway = podnet.Gateway(subnet).String()
	n.config = routes.Config{
		Node: n.name, Firewall: nft.Config{Ranges: ranges, Subnet: subnet, NodePorts: []uint16{7000}, RunDir: runDir},
		KeyFile: filepath.Join(n.Dir, "key"), Endpoint: netip.AddrPortFrom(public, mesh.DefaultPort), PublicAddress: public,
		Reserved: []link.Port{{Protocol: spec.TCP, Number: 22}}, Upstreams: []netip.AddrPort{netip.MustParseAddrPort(router + ":53")},
	}
	l.nodes = append(l.nodes, n)
	return n
}

func (n *node) boot(prepare string) {
	n.run("cd /proc/sys/net/ipv4; echo 0 >ip_forward; %s", prepare)
	n.spawn()
	n.start()
}

// introduce gives each node its first snapshot, with all the others as its peers.
func (l *lab) introduce() {
	for _, n := range l.nodes {
		snapshot := link.Network{Snapshot: true, Peers: map[string]*link.Peer{}}
		for _, other := range l.nodes {
			snapshot.Hosts = append(snapshot.Hosts, other.config.PublicAddress)
			if other != n {
				snapshot.Peers[other.name] = &other.peer
			}
		}
		n.update(snapshot)
	}
}

func (n *node) spawn() {
	program, err := os.Executable()
	must.Do(n.t, err)
	cmd := n.Command(program, nodeArgument)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	must.Do(n.t, err)
	out, err := cmd.StdoutPipe()
	must.Do(n.t, err)
	must.Do(n.t, cmd.Start())
	n.client = jsonrpc.NewClient(pipes{out, in})
	n.t.Cleanup(func() { in.Close(); must.Do(n.t, cmd.Wait()) })
}

func (n *node) call(method string, argument, result any) {
	n.t.Helper()
	must.Do(n.t, n.client.Call("Node."+method, argument, result))
}

func (n *node) start() {
	var report link.NetworkStatus
	n.call("Start", Start{n.config, n.pods}, &report)
	n.peer = link.Peer{PublicKey: report.PublicKey, Endpoint: report.Endpoint, Subnet: n.config.Firewall.Subnet}
}

func (n *node) update(update link.Network) {
	n.t.Helper()
	n.lab.sequence++
	update.Sequence = n.lab.sequence
	n.call("Step", Step{Update: &update}, nil)
}

func (n *node) report() (report link.NetworkStatus) {
	n.call("Report", None{}, &report)
	return report
}

// warns waits until the node's warnings have all these texts. With none, it waits until there is no warning.
func (n *node) warns(texts ...string) {
	n.t.Helper()
	var got string
	if !waitFor(func() bool {
		got = strings.Join(n.report().Warnings, "\n")
		return (got == "") == (len(texts) == 0) && !slices.ContainsFunc(texts, func(text string) bool {
			return !strings.Contains(got, text)
		})
	}) {
		n.t.Fatalf("%s warns of %q, and should of %q", n.name, got, texts)
	}
}

func (l *lab) update(update link.Network) {
	l.t.Helper()
	for _, n := range l.nodes {
		n.update(update)
	}
}

// service declares a workload of the default namespace with port 80, and gives its address and port.
func (l *lab) service(name string, number int, public uint16) string {
	address := netip.AddrFrom4([4]byte{10, 96, 0, byte(number)})
	l.update(link.Network{Services: map[string]*link.Service{name: {Namespace: "default", Name: name, Address: address,
		Ports: []link.ServicePort{
			{Name: "t", Protocol: spec.TCP, Port: 80, Public: public}, {Name: "u", Protocol: spec.UDP, Port: 80, Public: public},
		}}}})
	return address.String() + ":80"
}

func reaching(workload string) link.Policy {
	return link.Policy{Reaches: []link.Reach{{WorkloadID: workload, Port: tcp80}, {WorkloadID: workload, Port: udp80}}}
}

func serving(workload string) link.Policy {
	return link.Policy{WorkloadID: workload, Accepts: []link.Accept{{Port: tcp80, AllNodes: true}, {Port: udp80, AllNodes: true}}}
}

// plug makes a pod that serves ports 80 and 81, and tells nobody.
func (n *node) plug(name string, slot int) *pod {
	address := n.config.Firewall.Subnet.Addr().As4()
	address[3] = byte(slot)
	p := &pod{host: newHost(n.t, name), node: n, address: netip.AddrFrom4(address)}
	must.Do(n.t, n.InNetwork(func() error {
		return podnet.Add(podnet.Link{Pod: name, Namespace: p.Proc("ns/net"), Address: p.address,
			Gateway: netip.MustParseAddr(n.gateway), MTU: 1420})
	}))
	p.serve(":80")
	p.serve(":81")
	return p
}

// pod starts a ready pod, whose key is its name.
func (n *node) pod(name string, policy link.Policy) *pod {
	p := n.plug(name, 10+len(n.pods))
	p.workload = policy.WorkloadID
	p.setPolicy(policy)
	p.setReady(true)
	if p.workload != "" {
		p.publish(link.Endpoint{Balanced: true})
	}
	return p
}

func (p *pod) setPolicy(policy link.Policy) {
	policy.Namespace = "default"
	p.node.update(link.Network{Policies: map[string]*link.Policy{p.name: &policy}})
}

func (p *pod) setReady(ready bool) {
	p.node.pods[p.name] = Pod{p.address, ready}
	p.node.call("Step", Step{Pods: map[string]*Pod{p.name: {p.address, ready}}}, nil)
}

func (p *pod) publish(endpoint link.Endpoint) {
	endpoint.Pod, endpoint.Node, endpoint.Address = p.name, p.node.name, p.address
	p.node.lab.update(link.Network{Endpoints: map[string]map[string]*link.Endpoint{p.workload: {p.name: &endpoint}}})
}

func (p *pod) at(port int) string { return fmt.Sprintf("%s:%d", p.address, port) }

// lookUp gives the address, or the code.
func (p *pod) lookUp(network, name string) string {
	p.t.Helper()
	conn, err := p.Dial(context.Background(), network, p.node.gateway+":53")
	must.Do(p.t, err)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: testTimeout}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA),
		&dns.Conn{Conn: conn})
	must.Do(p.t, err)
	if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	return reply.Answer[0].(*dns.A).A.String()
}
