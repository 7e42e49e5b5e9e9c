package webhooks

import (
	"net/netip"
	"strings"
	"testing"
)

// It only classes addresses: nothing is dialled.
func TestOnlyPublicOrAllowedAddressesPass(t *testing.T) {
	targets := Targets{netip.MustParsePrefix("10.1.0.0/16")}
	for passes, addresses := range map[bool]string{
		true: "203.0.113.7 2001:db8::7 10.1.2.3 ::ffff:10.1.2.3",
		false: "127.0.0.2 ::1 0.0.0.0 :: 10.2.0.1 172.16.0.1 192.168.0.1 100.64.0.1 169.254.7.7 fe80::1%eth0 fd00::1 224.0.0.1 " +
			"::ffff:127.0.0.1 64:ff9b::7f00:1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if err := targets.check(netip.MustParseAddr(address)); (err == nil) != passes {
				t.Errorf("%s: %v", address, err)
			}
		}
	}
	if targets.CheckURL("http://LocalHost.:80/") == nil || targets.CheckURL("https://example.com/") != nil {
		t.Error("names are not told apart")
	}
}
