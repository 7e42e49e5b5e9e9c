// Package addresses says which IP addresses are on the public internet. The firewall, webhooks and advice all ask here.
package addresses

import (
	"net/netip"
	"slices"
)

// Unreachable lists the IPv4 ranges that no connects entry opens: this host, loopback, link-local, multicast and reserved.
var Unreachable = parse("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")

// Private lists the other IPv4 ranges that are not public: those that IANA keeps for local use, and Azure's host services.
var Private = parse("10.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15")

// notPublicIPv6 lists the local ranges, and those in which an IPv6 address can stand for any IPv4 one.
var notPublicIPv6 = parse("::/96", "64:ff9b::/32", "2001::/32", "2002::/16", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8")

func parse(texts ...string) (ranges []netip.Prefix) {
	for _, text := range texts {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}

// In reports whether one of the ranges holds an address, whatever its zone and even if it is IPv4 written as IPv6.
func In(address netip.Addr, ranges []netip.Prefix) bool {
	address = address.Unmap().WithZone("")
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

// IsPublic reports whether an address is on the internet.
func IsPublic(address netip.Addr) bool {
	return address.IsValid() && !In(address, Unreachable) && !In(address, Private) && !In(address, notPublicIPv6)
}
