package webhooks

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Targets says where deliveries may go: to public addresses, and to these ranges.
type Targets []netip.Prefix

// inward holds what is not public, beyond what package netip knows: special-purpose
// ranges, and those through which an IPv6 address can stand for any IPv4 one.
var inward = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/96"), netip.MustParsePrefix("64:ff9b::/32"), netip.MustParsePrefix("2001::/32"),
	netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("fec0::/10"),
}

func (t Targets) check(address netip.Addr) error {
	address = address.Unmap().WithZone("")
	holds := func(prefix netip.Prefix) bool { return prefix.Contains(address) }
	if address.IsGlobalUnicast() && !address.IsPrivate() && !slices.ContainsFunc(inward, holds) || slices.ContainsFunc(t, holds) {
		return nil
	}
	return fmt.Errorf("%s is not a public address; to deliver there, start control with --allow-webhooks-to %s",
		address, netip.PrefixFrom(address, address.BitLen()))
}

// CheckURL refuses a URL that plainly leads where deliveries may not go. It looks no name up: each connection is checked anyway.
func (t Targets) CheckURL(text string) error {
	target, err := url.Parse(text)
	if err != nil {
		return nil // the spec's own check says so
	}
	if strings.EqualFold(strings.TrimSuffix(target.Hostname(), "."), "localhost") && t.check(netip.IPv6Loopback()) != nil {
		return t.check(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	if address, err := netip.ParseAddr(target.Hostname()); err == nil {
		return t.check(address)
	}
	return nil
}

// client checks the address that each connection is about to use, so no name can lead elsewhere. It uses no proxy, and follows no redirect.
func (t Targets) client() *http.Client {
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		parsed, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return t.check(parsed.Addr())
	}}
	return &http.Client{
		Timeout:       deliveryTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 64 << 10},
	}
}
