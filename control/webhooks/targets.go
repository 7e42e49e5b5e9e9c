package webhooks

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/zero/zero/internal/addresses"
)

// Targets says where deliveries may go: to public addresses, and to these ranges.
type Targets []netip.Prefix

func (t Targets) check(address netip.Addr) error {
	address = address.Unmap().WithZone("")
	if addresses.IsPublic(address) || addresses.In(address, t) {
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

// Client checks the address that each connection is about to use, so no name can lead elsewhere. It uses no proxy, and follows no redirect.
func (t Targets) Client() Client {
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		parsed, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return t.check(parsed.Addr())
	}}
	return Client{&http.Client{
		Timeout:       deliveryTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 64 << 10},
	}}
}
