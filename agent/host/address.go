package host

import (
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
	defaults, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range defaults {
		own = sourceFor(route.Gw)
		if own.IsGlobalUnicast() {
			return own, control
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1}), control
}

func sourceFor(destination net.IP) (source netip.Addr) {
	if routes, _ := netlink.RouteGet(destination); len(routes) > 0 {
		source, _ = netip.AddrFromSlice(routes[0].Src)
	}
	return source.Unmap()
}
