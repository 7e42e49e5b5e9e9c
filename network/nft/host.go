package nft

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

const (
	forwardingSwitch = "/proc/sys/net/ipv4/ip_forward"
	forwardingMarker = "forwarding-was-off"
	gatewayLabel     = "lo:zero"
	ourRoutes        = 122 // the protocol number that marks them
)

// forwardingWasOff reports whether the machine has had forwarding off since it booted, and so forwards only for Zero.
func forwardingWasOff(runDir string) (bool, error) {
	on, err := readNumber(forwardingSwitch)
	if err != nil {
		return false, err
	}
	return sinceBoot(filepath.Join(runDir, forwardingMarker), on == 0)
}

// sinceBoot reports whether something holds now, or did at an earlier call since the boot.
func sinceBoot(marker string, holds bool) (bool, error) {
	if holds {
		return true, errors.Join(os.MkdirAll(filepath.Dir(marker), 0o700), os.WriteFile(marker, nil, 0o600))
	}
	_, err := os.Stat(marker)
	return err == nil, nil
}

// prepareHost routes both ranges to loopback, where the table refuses whatever no pod or peer has taken.
// So the node reaches services with no default route, and nothing of the cluster's leaves by one.
func prepareHost(config Config) error {
	gateway := podnet.Gateway(config.Subnet).AsSlice()
	lo := links.Loopback()
	err := netlink.AddrReplace(lo, &netlink.Addr{IPNet: netlink.NewIPNet(gateway), Label: gatewayLabel})
	for _, r := range []netip.Prefix{config.Ranges.Pods, config.Ranges.Services} {
		err = errors.Join(err, netlink.RouteReplace(&netlink.Route{
			LinkIndex: lo.Index, Dst: links.IPNet(r), Src: gateway, Scope: netlink.SCOPE_LINK, Protocol: ourRoutes,
		}))
	}
	return errors.Join(err, os.WriteFile(forwardingSwitch, []byte("1"), 0), setRateLimit(config.RunDir, false),
		raiseCloseWait(config.RunDir))
}

// isPrepared reports whether the address, the routes and the forwarding that prepareHost sets up are all there.
func isPrepared(ranges link.Ranges, subnet netip.Prefix) bool {
	routes, _ := netlink.RouteList(links.Loopback(), netlink.FAMILY_V4) // without a list, it counts as unprepared
	routed := func(r netip.Prefix) bool {
		return slices.ContainsFunc(routes, func(route netlink.Route) bool { return destinationOf(route) == r })
	}
	return isForwarding() && hasGateway(subnet) && routed(ranges.Pods) && routed(ranges.Services)
}

func isForwarding() bool {
	on, _ := readNumber(forwardingSwitch)
	return on != 0
}

// hasGateway reports whether the machine has been prepared for a subnet since it booted.
func hasGateway(subnet netip.Prefix) bool {
	addresses, _ := netlink.AddrList(links.Loopback(), netlink.FAMILY_V4) // without a list, it counts as unprepared
	return slices.ContainsFunc(addresses, func(address netlink.Addr) bool {
		return address.Label == gatewayLabel && address.IP.Equal(podnet.Gateway(subnet).AsSlice())
	})
}

// Remove undoes all that any table did to the machine. Close the table and remove the pods' links first.
func Remove(runDir string) error {
	conn, err := connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	chains, err := conn.ListChains()
	if err != nil {
		return err
	}
	othersForward := false
	for _, c := range chains {
		othersForward = othersForward || c.Table.Name == "nat" && strings.HasSuffix(c.Name, "DOCKER")
		if isIPTables(c) {
			err = errors.Join(err, conn.exempt(c, nil))
		}
	}
	if gone := os.Remove(filepath.Join(runDir, forwardingMarker)); gone == nil && !othersForward {
		err = errors.Join(err, os.WriteFile(forwardingSwitch, []byte("0"), 0))
	} else if !errors.Is(gone, fs.ErrNotExist) {
		err = errors.Join(err, gone)
	}
	conn.DelTable(conn.AddTable(ownTable()))
	return errors.Join(err, setRateLimit(runDir, true), restoreCloseWait(runDir), conn.commit(), removeRoutes())
}

func removeRoutes() error {
	lo := links.Loopback()
	routes, err := netlink.RouteList(lo, netlink.FAMILY_V4)
	for _, route := range routes {
		if route.Protocol == ourRoutes {
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	addresses, listErr := netlink.AddrList(lo, netlink.FAMILY_V4)
	for _, address := range addresses {
		if address.Label == gatewayLabel {
			err = errors.Join(err, netlink.AddrDel(lo, &address))
		}
	}
	return errors.Join(err, listErr)
}
