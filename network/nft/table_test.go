package nft

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

var (
	ranges = link.Ranges{Pods: netip.MustParsePrefix("10.64.0.0/12"), Services: netip.MustParsePrefix("10.96.0.0/16")}
	subnet = netip.MustParsePrefix("10.64.0.0/22")
	tcp80  = link.Port{Protocol: spec.TCP, Number: 80}
)

func run(t testing.TB, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func open(t testing.TB) *Table {
	dir := t.TempDir()
	table, err := Open(Config{Ranges: ranges, Subnet: subnet, RunDir: dir, ProxyUser: 2013331456})
	must.Do(t, err)
	t.Cleanup(func() { table.Close(); must.Do(t, Remove(dir)) })
	return table
}

func nth(prefix netip.Prefix, n int) netip.Addr {
	address := prefix.Addr().As4()
	address[2], address[3] = byte(n>>8), byte(n)
	return netip.AddrFrom4(address)
}

func service(n int, port link.Port, targets ...netip.AddrPort) *Service {
	s := &Service{Address: nth(ranges.Services, n)}
	s.Frontends = map[Frontend]Targets{{s.Address, port}: {Balanced: targets}}
	for _, target := range targets {
		s.Units = append(s.Units, target.Addr())
	}
	return s
}

func (t *Table) contents(test testing.TB) (all []string) {
	for name, set := range t.sets {
		elements, err := t.conn.GetSetElements(set)
		must.Do(test, err)
		for _, e := range elements {
			all = append(all, fmt.Sprintf("%s %x %x %x", name, e.Key, e.KeyEnd, e.Val))
		}
	}
	slices.Sort(all)
	return all
}

func TestChangesLeaveWhatARebuildWould(t *testing.T) {
	table, random := open(t), rand.New(rand.NewPCG(1, 2))
	must.Do(t, table.Apply(Change{}))
	handle := func() string { return run(t, "nft -a list table inet zero | grep 'table inet'") }
	built := handle()
	for range 200 {
		// Few addresses and ports, so that pods and services fight over them.
		n, address := 1+random.IntN(4), nth(subnet, 2+random.IntN(4))
		change := Change{Pods: map[string]*Pod{address.String(): nil}, Services: map[string]*Service{fmt.Sprint(n): nil}}
		if random.IntN(4) > 0 {
			pod := &Pod{Address: address, Ready: n%2 == 0, Reaches: []Reach{{nth(ranges.Services, n), tcp80, uint16(n)}},
				Accepts: []Accept{{Port: tcp80, Lease: uint16(n)}}}
			var targets []netip.AddrPort
			for range random.IntN(12) {
				targets = append(targets, netip.AddrPortFrom(nth(subnet, 2+random.IntN(20)), 80))
				pod.CIDRs = append(pod.CIDRs, link.CIDR{
					Range: netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, 0, byte(random.IntN(256))}), 24+random.IntN(9)),
					Ports: []link.Port{tcp80}[:random.IntN(2)],
				})
			}
			change.Pods[address.String()], change.Services[fmt.Sprint(n)] = pod, service(n, tcp80, targets...)
		}
		must.Do(t, table.Apply(change))
	}
	changed := table.contents(t)
	if handle() != built {
		t.Error("a change fell back on a rebuild")
	}
	must.Do(t, table.rebuild())
	if rebuilt := table.contents(t); len(changed) == 0 || !slices.Equal(changed, rebuilt) {
		t.Errorf("changed: %v\nrebuilt: %v", changed, rebuilt)
	}
	run(t, "nft list ruleset >/run/saved; nft flush ruleset; nft --check -f /run/saved")
}

func TestANewProcessKeepsASoundTableAndReplacesAnAlteredOne(t *testing.T) {
	dir := t.TempDir()
	t.Cleanup(func() { must.Do(t, Remove(dir)) })
	start := func(slot int) (handle, rules string) {
		table, err := Open(Config{Ranges: ranges, Subnet: subnet, RunDir: dir})
		must.Do(t, err)
		defer table.Close()
		pod := &Pod{Address: nth(subnet, slot), CIDRs: []link.CIDR{{Range: netip.MustParsePrefix("192.168.0.0/24")}}}
		must.Do(t, table.Apply(Change{Pods: map[string]*Pod{"pod": pod},
			Services: map[string]*Service{"web": service(1, tcp80, netip.AddrPortFrom(pod.Address, 80))}}))
		return run(t, "nft -a list table inet zero | grep 'table inet'"), run(t, "nft list table inet zero")
	}
	built, want := start(2)
	for _, slot := range []int{2, 3, 2} {
		if handle, rules := start(slot); handle != built || (rules == want) != (slot == 2) {
			t.Fatalf("with a pod in slot %d, %s became %s:\n%s", slot, built, handle, rules)
		}
	}
	for _, alteration := range []string{
		"add chain inet zero other { type filter hook forward priority 0; policy drop; }",
		"flush table inet zero; delete set inet zero reaches; add set inet zero reaches { type ipv4_addr; }",
		"flush table inet zero; delete chain inet zero admit; add chain inet zero admit { type filter hook input priority 0; }",
		"add table inet zero { flags dormant; }",
	} {
		run(t, "nft '"+alteration+"'")
		if _, rules := start(2); rules != want {
			t.Errorf("after %q, the table is:\n%s", alteration, rules)
		}
	}
}

func TestOneEndpointMovesOneSlot(t *testing.T) {
	var targets []netip.AddrPort
	for i := range 500 {
		targets = append(targets, netip.AddrPortFrom(nth(subnet, i), 80))
	}
	old := servicePart(service(1, tcp80, targets...), part{})
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	next := servicePart(service(1, tcp80, targets[1:]...), old)
	maps.DeleteFunc(next.elements, func(e element, value string) bool { return old.elements[e] == value })
	if len(next.elements) > 1 {
		t.Errorf("%d elements changed", len(next.elements))
	}
}

func TestEveryTargetGetsItsShare(t *testing.T) {
	table := open(t)
	for _, count := range []int{1, 3, 5, 9, 20} {
		var targets []netip.AddrPort
		hits := make(chan int)
		must.Do(t, table.Apply(Change{}))
		for i := range count {
			conn, err := net.ListenPacket("udp4", "10.64.0.1:0")
			must.Do(t, err)
			defer conn.Close()
			targets = append(targets, netip.MustParseAddrPort(conn.LocalAddr().String()))
			go func() {
				for _, _, err := conn.ReadFrom(make([]byte, 1)); err == nil; _, _, err = conn.ReadFrom(make([]byte, 1)) {
					hits <- i
				}
			}()
		}
		s := service(count, link.Port{Protocol: spec.UDP, Number: 80}, targets...)
		must.Do(t, table.Apply(Change{Services: map[string]*Service{"s": s}}))
		const share = 200
		got := make([]int, count)
		for i := range share * count {
			// A port of its own makes each a new flow.
			conn, err := net.DialUDP("udp4", &net.UDPAddr{Port: 10000 + i}, &net.UDPAddr{IP: s.Address.AsSlice(), Port: 80})
			must.Do(t, err)
			_, err = conn.Write([]byte{0})
			must.Do(t, errors.Join(err, conn.Close()))
			got[<-hits]++
		}
		if slices.Min(got) < share/2 || slices.Max(got) > share*3/2 { // seven standard deviations
			t.Errorf("shares: %v", got)
		}
	}
}

func TestAClashIsRefusedWithItsFlag(t *testing.T) {
	run(t, "ip link add lan type veth peer name lan2; ip link set lan up; ip route add default dev lan; ip route add 0.0.0.0/1 dev lan")
	defer run(t, "ip link del lan")
	must.Do(t, CheckRanges(ranges, subnet))
	for route, flag := range map[string]string{"10.70.0.0/24": "--subnet", "10.96.0.0/11 table 7": "--service-subnet"} {
		run(t, "ip route add "+route+" dev lan")
		_, err := Open(Config{Ranges: ranges, Subnet: subnet})
		if _, ok := errors.AsType[*RangeConflict](err); !ok || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: %v", route, err)
		}
		run(t, "ip route del "+route)
	}
	if CheckRanges(ranges, netip.MustParsePrefix("10.1.0.0/22")) == nil || CheckRanges(link.Ranges{}, subnet) == nil {
		t.Error("took a subnet outside the pods' range")
	}
}

func TestOnlyOneProcessManagesTheTable(t *testing.T) {
	if _, err := Open(open(t).config); err == nil || !strings.Contains(err.Error(), "another Zero") {
		t.Errorf("got %v", err)
	}
}
