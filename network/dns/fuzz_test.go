package dns

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"

	"github.com/miekg/dns"
)

// A pod that has no way outside learns the addresses of what it connects to, and no other.
func FuzzQuery(f *testing.F) {
	for _, name := range []string{"DEV.", "0.dev.shop.zero.internal.", "db.data.zero.internal.", `a\.b\000.`} {
		query, err := new(dns.Msg).SetQuestion(name, dns.TypeA).SetEdns0(4096, true).Pack()
		must.Do(f, err)
		f.Add(query)
	}
	open, closed := netip.MustParseAddr("10.96.0.1"), netip.MustParseAddr("10.96.0.2")
	f.Fuzz(func(t *testing.T, packet []byte) {
		server, query := NewServer(), new(dns.Msg)
		server.merge(State{
			Pods:      map[netip.Addr]*Pod{offline: {ID: "p", Namespace: "shop", Connects: map[string]string{"dev.shop": "1"}}},
			Workloads: map[string]*Workload{"1": {Address: open, Units: map[string]netip.Addr{"0": open}}, "2": {Address: closed}},
		})
		defer server.merge(State{Snapshot: true})
		if query.Unpack(packet) != nil {
			return
		}
		reply := server.answer(offline, query, false)
		if _, err := reply.Pack(); err != nil || reply.Id != query.Id || !reply.Response {
			t.Fatalf("%v: %v", reply, err)
		}
		if len(reply.Answer) > 0 && (brief(reply) != open.String() || !strings.Contains(strings.ToLower(query.Question[0].Name), "dev")) {
			t.Fatalf("%v", reply)
		}
	})
}

// Whatever an upstream answers, a name leads to a bounded number of addresses, each of which the answer has.
func FuzzUpstreamAnswer(f *testing.F) {
	answer := new(dns.Msg)
	for _, record := range []string{"a.test. 5 CNAME b.test.", "b.test. 900 A 203.0.113.1", "c.test. 5 CNAME c.test."} {
		answer.Answer = append(answer.Answer, must.Get(dns.NewRR(record)))
	}
	f.Add(must.Get(answer.Pack()))
	f.Fuzz(func(t *testing.T, packet []byte) {
		answer := new(dns.Msg)
		if answer.Unpack(packet) != nil {
			return
		}
		found, ttl := addressesOf("a.test.", answer.Answer)
		if len(found) > maxAddresses || ttl > 60 {
			t.Fatalf("%d addresses for %d s", len(found), ttl)
		}
		for _, address := range found {
			if !address.Is4() || !strings.Contains(answer.String(), address.String()) {
				t.Fatalf("%s is not in %v", address, answer)
			}
		}
	})
}
