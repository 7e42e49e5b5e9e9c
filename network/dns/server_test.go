package dns

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/go-json-experiment/json"
	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

var (
	gateway  = netip.MustParseAddrPort("127.0.0.10:53")
	upstream = netip.MustParseAddrPort("127.0.0.20:53")
	// Ordinary clients ask from the first.
	online, offline, nobody = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.3")
)

// outside knows every name but missing.test. It cuts long answers to nothing, as many resolvers do.
func outside(w dns.ResponseWriter, query *dns.Msg) {
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	count := 1
	switch _, overUDP := w.RemoteAddr().(*net.UDPAddr); {
	case question.Name == "missing.test.":
		reply.Rcode, count = dns.RcodeNameError, 0
	case question.Qtype != dns.TypeA:
		count = 0
	case question.Name == "long.test." && overUDP:
		reply.Truncated, count = true, 0
	case question.Name == "long.test.":
		count = 100
	}
	for i := range count {
		reply.Answer = append(reply.Answer,
			&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(203, 0, 113, byte(i+1))})
	}
	_ = w.WriteMsg(reply)
}

func start(t *testing.T) *Server {
	for _, network := range []string{"udp", "tcp"} {
		started := make(chan error, 2)
		server := &dns.Server{Addr: upstream.String(), Net: network, Handler: dns.HandlerFunc(outside), NotifyStartedFunc: func() {
			started <- nil
		}}
		go func() { started <- server.ListenAndServe() }()
		must.Do(t, <-started)
		t.Cleanup(func() { must.Do(t, server.Shutdown()) })
	}
	address := netip.MustParseAddr
	connects := map[string]string{"dev.shop": "1", "db.data": "2"}
	server := NewServer()
	t.Cleanup(server.Close)
	must.Do(t, server.Apply(State{
		Version: Version, Snapshot: true, Listen: gateway, Upstreams: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.21:53"), upstream},
		Pods: map[netip.Addr]*Pod{
			online:  {ID: "online", Namespace: "shop", Connects: connects, Outside: true},
			offline: {ID: "offline", Namespace: "shop", Connects: connects},
		},
		Workloads: map[string]*Workload{
			"1": {Address: address("10.96.0.1"), Units: map[string]netip.Addr{"0": address("10.64.0.2")}},
			"2": {Address: address("10.96.0.2"), Units: map[string]netip.Addr{"main": address("10.64.0.3")}},
		},
	}))
	return server
}

func ask(t *testing.T, from netip.Addr, name string) *dns.Msg {
	t.Helper()
	client := dns.Client{Timeout: 20 * time.Second, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: from.AsSlice()}}}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA), gateway.String())
	must.Do(t, err)
	return reply
}

func brief(reply *dns.Msg) string {
	if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	return reply.Answer[0].(*dns.A).A.String()
}

func TestEachPodGetsItsOwnAnswers(t *testing.T) {
	first := start(t)
	saved, err := json.Marshal(first.State())
	must.Do(t, err)
	first.Close()
	var state State
	must.Do(t, json.Unmarshal(saved, &state))
	server := NewServer()
	defer server.Close()
	must.Do(t, server.Apply(state))

	for name, want := range map[string]string{
		"dev": "10.96.0.1 10.96.0.1", "DeV": "10.96.0.1 10.96.0.1", "0.dev": "10.64.0.2 10.64.0.2",
		"dev.shop.zero.internal": "10.96.0.1 10.96.0.1", "main.db.data.zero.internal": "10.64.0.3 10.64.0.3",
		"db": "NXDOMAIN NXDOMAIN", "web.shop.zero.internal": "NXDOMAIN NXDOMAIN", "1.dev.shop.zero.internal": "NXDOMAIN NXDOMAIN",
		"go.dev": "203.0.113.1 NXDOMAIN", "dev.shop": "203.0.113.1 NXDOMAIN", "missing.test": "NXDOMAIN NXDOMAIN",
	} {
		if got := brief(ask(t, online, name)) + " " + brief(ask(t, offline, name)); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	if got := brief(ask(t, nobody, "dev")); got != "REFUSED" {
		t.Errorf("a stranger got %s", got)
	}
	if reply := ask(t, online, "long.test"); !reply.Truncated || len(reply.Answer) < 20 {
		t.Errorf("a long answer came as %v", reply)
	}
	state.Snapshot, state.Pods, state.Workloads = false, map[netip.Addr]*Pod{offline: nil}, map[string]*Workload{"1": nil}
	must.Do(t, server.Apply(state))
	if got := brief(ask(t, online, "dev")) + " " + brief(ask(t, offline, "dev")); got != "NXDOMAIN REFUSED" {
		t.Errorf("after removal: %s", got)
	}
	state.Version++
	if server.Apply(state) == nil {
		t.Error("took a newer version")
	}
}

func TestRealResolvers(t *testing.T) {
	start(t)
	dir := t.TempDir()
	conf := filepath.Join(dir, "resolv.conf")
	must.Do(t, os.WriteFile(conf, []byte(ResolvConf(gateway.Addr())), 0o644))
	// In the seal's own mounts. The file may be a link into /run, which is empty here.
	if target, err := os.Readlink("/etc/resolv.conf"); err == nil && strings.Contains(target, "/run/") {
		target = target[strings.Index(target, "/run/"):]
		must.Do(t, errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644)))
	}
	must.Do(t, unix.Mount(conf, "/etc/resolv.conf", "", unix.MS_BIND, ""))
	defer func() { must.Do(t, unix.Unmount("/etc/resolv.conf", 0)) }()

	resolvers := map[string]func(string) []string{"go": func(name string) []string {
		addresses, err := (&net.Resolver{PreferGo: true}).LookupHost(t.Context(), name)
		if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
			return []string{"unknown"}
		}
		must.Do(t, err)
		return addresses
	}}
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		program := filepath.Join(dir, compiler)
		if out, err := exec.Command(compiler, "-o", program, "testdata/lookup.c").CombinedOutput(); err != nil {
			t.Fatalf("this test needs gcc, libc6-dev and musl-tools: %v: %s", err, out)
		}
		resolvers[compiler] = func(name string) []string {
			out, err := exec.Command(program, name).Output()
			must.Do(t, err)
			return strings.Fields(string(out))
		}
	}
	for resolver, lookUp := range resolvers {
		for name, want := range map[string]string{
			"dev": "10.96.0.1", "0.dev": "10.64.0.2", "db.data.zero.internal": "10.96.0.2", "go.dev": "203.0.113.1", "db": "unknown",
			"missing.test": "unknown",
		} {
			if got := lookUp(name); !slices.Equal(got, []string{want}) {
				t.Errorf("%s: %s is %v, want %s", resolver, name, got, want)
			}
		}
		if got := lookUp("long.test"); len(got) < 20 || resolver != "musl-gcc" && len(got) != 100 {
			t.Errorf("%s: the long answer is %v", resolver, got)
		}
	}
}

func TestOnePodCannotUseUpTheServer(t *testing.T) {
	server := start(t)
	answered := 0
	for ; server.answer(offline, new(dns.Msg).SetQuestion(fmt.Sprint("n", answered, "."), dns.TypeA),
		false).Rcode != dns.RcodeRefused; answered++ {
		if answered > 100*queryBurst {
			t.Fatal("no limit on queries")
		}
	}
	denials, err := server.Denials(t.Context())
	must.Do(t, err)
	if answered < queryBurst || len(denials["offline"]) != maxDenials {
		t.Errorf("answered %d, and kept %v", answered, denials)
	}
	dial := func(address string) net.Conn {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: offline.AsSlice()}}).Dial("tcp", address)
		must.Do(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	// The server would close silent connections within seconds, so a listener of the test's holds the pod's share.
	holder, err := net.Listen("tcp4", "127.0.0.11:0")
	must.Do(t, err)
	defer holder.Close()
	for range maxConnections {
		dial(holder.Addr().String())
		held, err := limitedListener{holder, server}.Accept()
		must.Do(t, err)
		defer held.Close()
	}
	last := dial(gateway.String())
	_ = (&dns.Conn{Conn: last}).WriteMsg(new(dns.Msg).SetQuestion("dev.", dns.TypeA)) // it may be closed already
	if data, _ := io.ReadAll(last); len(data) > 0 {
		t.Error("no limit on connections")
	}
	if got := brief(ask(t, online, "dev")); got != "10.96.0.1" {
		t.Errorf("another pod got %s", got)
	}
}

func TestTheMachinesResolversAreFollowed(t *testing.T) {
	system, state := systemResolvers{path: filepath.Join(t.TempDir(), "resolv.conf")}, State{Listen: gateway}
	for i, address := range []string{"192.0.2.1", "192.0.2.2"} {
		must.Do(t, os.WriteFile(system.path, []byte("nameserver 127.0.0.10\nnameserver "+address+"\n"), 0o644))
		must.Do(t, os.Chtimes(system.path, time.Time{}, time.Unix(int64(i+1), 0)))
		if got := fmt.Sprint(state.upstreams(&system)); got != "["+address+":53]" {
			t.Errorf("got %s", got)
		}
	}
}
