// Package links has the steps in netlink that pods' links, the mesh and the firewall share.
package links

import (
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Loopback is that link of any network namespace.
func Loopback() *netlink.Device {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
}

// IPNet is an IPv4 range as netlink takes it.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}

// Remove deletes a link, if there is one of that name.
func Remove(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// OwnAddresses gives the addresses of all the machine's links.
func OwnAddresses() (map[netip.Addr]bool, error) {
	addresses, err := net.InterfaceAddrs()
	own := map[netip.Addr]bool{}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own[prefix.Addr()] = true
		}
	}
	return own, err
}
