package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

// RangeConflict is a route of the machine that leads some of a cluster's range elsewhere.
type RangeConflict struct {
	// Flag is the one that sets the range.
	Flag         string
	Range, Route netip.Prefix
	// Table is set for a wider route that wins only because its routing table is consulted before the main one.
	Table int
}

func (c *RangeConflict) Error() string {
	if c.Table != 0 {
		return fmt.Sprintf("this machine's route to %s, in the routing table %d, takes the cluster's range %s; "+
			"run ip rule add to %[3]s lookup main priority 1, and keep that rule across boots, or start the cluster with another %s",
			c.Route, c.Table, c.Range, c.Flag)
	}
	return fmt.Sprintf("the cluster's range %s overlaps this machine's route to %s; remove that route, "+
		"or start the cluster with another %s", c.Range, c.Route, c.Flag)
}

// CheckRanges says why the machine cannot use a cluster's ranges. The error may be a *RangeConflict.
// A route that is wider than a range, such as a VPN's to 10.0.0.0/8, is no conflict where Zero's narrower ones win.
func CheckRanges(ranges link.Ranges, subnet netip.Prefix) error {
	for _, r := range []netip.Prefix{ranges.Pods, ranges.Services, subnet} {
		if !r.Addr().Is4() || r != r.Masked() {
			return fmt.Errorf("%s is not a range of IPv4 addresses, such as 10.96.0.0/16", r)
		}
	}
	if ranges.Pods.Overlaps(ranges.Services) || subnet.Bits() < ranges.Pods.Bits() || !ranges.Pods.Overlaps(subnet) {
		return fmt.Errorf("the pods' range %s must hold the subnet %s and not overlap the services' range %s",
			ranges.Pods, subnet, ranges.Services)
	}
	routes, err := foreignRoutes(ranges, subnet)
	if err != nil {
		return err
	}
	for _, route := range routes {
		to := destinationOf(route)
		if via, _ := netip.AddrFromSlice(route.Gw); ranges.Pods.Contains(via.Unmap()) || ranges.Services.Contains(via.Unmap()) {
			to = netip.PrefixFrom(via.Unmap(), 32) // the machine would lose its router
		}
		for flag, r := range map[string]netip.Prefix{"--subnet": ranges.Pods, "--service-subnet": ranges.Services} {
			switch {
			case !r.Overlaps(to) || to.Bits() <= 1: // a VPN covers the default route with two halves
			case to.Bits() >= r.Bits():
				return &RangeConflict{Flag: flag, Range: r, Route: to}
			case route.Table != unix.RT_TABLE_MAIN && !mainTableWins(r, route.Table):
				return &RangeConflict{Flag: flag, Range: r, Route: to, Table: route.Table}
			}
		}
	}
	return nil
}

// WiderRoutes lists the machine's routes that a cluster's ranges take a part of, default routes aside.
func WiderRoutes(ranges link.Ranges) (wider []netip.Prefix, _ error) {
	routes, err := foreignRoutes(ranges, ranges.Pods)
	for _, route := range routes {
		if to := destinationOf(route); to.Bits() > 1 && overlaps(ranges, to) && !slices.Contains(wider, to) {
			wider = append(wider, to)
		}
	}
	return wider, err
}

func overlaps(ranges link.Ranges, r netip.Prefix) bool {
	return ranges.Pods.Overlaps(r) || ranges.Services.Overlaps(r)
}

func destinationOf(route netlink.Route) netip.Prefix {
	to, _ := netip.ParsePrefix(route.Dst.String()) // the zero prefix overlaps nothing
	return to
}

// foreignRoutes lists the IPv4 routes of every table that are not Zero's.
func foreignRoutes(ranges link.Ranges, subnet netip.Prefix) ([]netlink.Route, error) {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	return slices.DeleteFunc(routes, func(route netlink.Route) bool {
		to := destinationOf(route)
		return route.Protocol == ourRoutes || to == netip.PrefixFrom(podnet.Gateway(subnet), 32) ||
			to.Bits() > 1 && overlaps(ranges, to) && isOursOrGone(route.LinkIndex)
	}), nil
}

// isOursOrGone allows for a pod's link that was removed after the routes were listed.
func isOursOrGone(linkIndex int) bool {
	found, err := netlink.LinkByIndex(linkIndex)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return linkIndex != 0
	}
	return err == nil && (strings.HasPrefix(found.Attrs().Name, podLinks) || found.Attrs().Name == meshLink)
}

// mainTableWins reports whether a policy rule sends all of a range to the main table before any consults another.
func mainTableWins(r netip.Prefix, other int) bool {
	rules, _ := netlink.RuleList(netlink.FAMILY_V4) // in order of priority
	for _, rule := range rules {
		if rule.Table == other {
			return false
		}
		to, err := netip.ParsePrefix(rule.Dst.String())
		if err == nil && rule.Table == unix.RT_TABLE_MAIN && to.Bits() <= r.Bits() && to.Overlaps(r) && rule.Src == nil && !rule.Invert {
			return true
		}
	}
	return false
}
