package ingress

import (
	"net/netip"
	"strings"
	"testing"
)

func TestAClientsTextStaysInItsField(t *testing.T) {
	a := Access{Client: netip.MustParseAddr("fe80::1%a\nb"), Method: "GET status=200", Host: "a\n\x1b[2J\xff\u202e\"", Status: 404}
	want := `client=fe80::1 method="GET status=200" host="a\n\x1b[2J\xff\u202e\"" path="" status=404 bytes=0 ms=0.0`
	if got := string(a.Bounded().Line()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	long := strings.Repeat("\x00", 1<<16)
	if line := (Access{Method: long, Host: long, Path: long}).Bounded().Line(); len(line) > 10<<10 {
		t.Errorf("a line has %d bytes", len(line))
	}
}
