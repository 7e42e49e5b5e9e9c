package host

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
)

// Addresses gives the machine's address towards control's host, and that host's own if it can be found.
// When control is on loopback, the first is that of the default route, since other nodes must reach it. Nothing is sent.
func Addresses(ctx context.Context, controlHost string) (own, control netip.Addr) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", controlHost); len(found) > 0 {
		control = found[0].Unmap()
		own = sourceFor(control.AsSlice())
		if own.IsGlobalUnicast() {
			return own, control
		}
	}
	return cmp.Or(DefaultIPv4(), defaultSource(netlink.FAMILY_V6, "2001:db8::1"), netip.AddrFrom4([4]byte{127, 0, 0, 1})), control
}

// DefaultIPv4 is the machine's address on its IPv4 default route, if it has one.
func DefaultIPv4() netip.Addr { return defaultSource(netlink.FAMILY_V4, "203.0.113.1") }

// defaultSource asks for the route to a default route's gateway. Where there is none, as on PPP, or it is link-local,
// it asks for the route to an address that is kept for documentation.
func defaultSource(family int, example string) netip.Addr {
	var destinations []net.IP
	defaults, _ := netlink.RouteListFiltered(family, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range defaults {
		if route.Gw != nil {
			destinations = append(destinations, route.Gw)
		}
	}
	for _, destination := range append(destinations, net.ParseIP(example)) {
		if source := sourceFor(destination); source.IsGlobalUnicast() {
			return source
		}
	}
	return netip.Addr{}
}

// NoIPv4 is the warning for a machine whose default route is IPv6 alone.
const NoIPv4 = "this machine has no IPv4 default route, and pods have IPv4 only, so they reach nothing outside the cluster " +
	"and no client reaches their public ports; give it an IPv4 address and route, and restart its agent"

func sourceFor(destination net.IP) (source netip.Addr) {
	if routes, _ := netlink.RouteGet(destination); len(routes) > 0 {
		source, _ = netip.AddrFromSlice(routes[0].Src)
	}
	return source.Unmap()
}
