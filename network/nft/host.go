package nft

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

const (
	forwardingSwitch = "/proc/sys/net/ipv4/ip_forward"
	forwardingMarker = "forwarding-was-off"
	gatewayLabel     = "lo:zero"
	ourRoutes        = netlink.RouteProtocol(122)
)

// Clash is a range of the cluster that the machine already routes elsewhere.
type Clash struct {
	// Flag is the one that sets the range.
	Flag         string
	Range, Route netip.Prefix
}

func (c *Clash) Error() string {
	return fmt.Sprintf("the cluster's range %s overlaps this machine's route to %s; choose another with %s", c.Range, c.Route, c.Flag)
}

// CheckRanges says why the machine cannot use a cluster's ranges. The error may be a *Clash.
func CheckRanges(ranges link.Ranges, subnet netip.Prefix) error {
	for _, r := range []netip.Prefix{ranges.Pods, ranges.Services, subnet} {
		if !r.Addr().Is4() || r != r.Masked() {
			return fmt.Errorf("%s is not a range of IPv4 addresses, such as 10.96.0.0/16", r)
		}
	}
	if ranges.Pods.Overlaps(ranges.Services) || subnet.Bits() < ranges.Pods.Bits() || !ranges.Pods.Overlaps(subnet) {
		return fmt.Errorf("the pods' range %s must hold the subnet %s and lie apart from the services' range %s",
			ranges.Pods, subnet, ranges.Services)
	}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, route := range routes {
		to, err := netip.ParsePrefix(route.Dst.String())
		// A VPN covers the default route with two halves.
		if err != nil || to.Bits() <= 1 || route.Protocol == ourRoutes || to == netip.PrefixFrom(podnet.Gateway(subnet), 32) {
			continue
		}
		for flag, r := range map[string]netip.Prefix{"--subnet": ranges.Pods, "--service-subnet": ranges.Services} {
			if r.Overlaps(to) && !isOurLink(route.LinkIndex) {
				return &Clash{flag, r, to}
			}
		}
	}
	return nil
}

func isOurLink(index int) bool {
	found, err := netlink.LinkByIndex(index)
	return err == nil && (strings.HasPrefix(found.Attrs().Name, podLinks) || found.Attrs().Name == meshLink)
}

// claimForwarding reports whether the machine forwards for Zero's sake alone.
func claimForwarding(runDir string) (bool, error) {
	on, err := readNumber(forwardingSwitch)
	if err != nil {
		return false, err
	}
	return remember(filepath.Join(runDir, forwardingMarker), on == 0)
}

// remember reports whether something holds now, or did at an earlier call since the boot.
func remember(marker string, holds bool) (bool, error) {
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
	return errors.Join(err, os.WriteFile(forwardingSwitch, []byte("1"), 0), setRateLimit(config.RunDir, false))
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
	return errors.Join(err, setRateLimit(runDir, true), conn.commit(), removeRoutes())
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
