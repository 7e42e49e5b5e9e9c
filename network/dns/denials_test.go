package dns

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

func TestRefusedNamesAreForgottenAfterTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, began := NewServer(), time.Now()
		server.merge(State{Pods: map[netip.Addr]*Pod{offline: {ID: "offline"}}})
		server.answer(offline, new(dns.Msg).SetQuestion("db.", dns.TypeA), false)
		for _, want := range []int{1, 0} {
			denials, err := server.Denials(t.Context())
			if names, told := denials["offline"]; err != nil || !told || len(names) != want {
				t.Fatalf("got %v, want %d names: %v", denials, want, err)
			}
		}
		if kept := time.Since(began); kept != 10*time.Minute {
			t.Errorf("kept for %v", kept)
		}
	})
}
