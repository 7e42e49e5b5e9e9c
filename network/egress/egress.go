// Package egress keeps what pods have looked up of the hosts in their connects, and works out what that opens for each.
package egress

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/internal/addresses"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// LookUp is an address that a pod was given for a name.
type LookUp struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Until is when it stops admitting new connections. It is remembered for longer, for the sake of those that are open.
	Until time.Time `json:"until"`
}

// Opening is an address that a pod may dial, at one port or with the zero Port at any.
type Opening struct {
	Address netip.Addr
	Port    link.Port
}

// Covers reports whether one of some hosts covers a name, which is in lower case and as DNS libraries write it.
func Covers(hosts []link.EgressHost, name string) bool {
	return slices.ContainsFunc(hosts, func(host link.EgressHost) bool { return matches(host, name) })
}

// matches refuses a name with an escape: the one part a\.example of a\.example.com lies beneath com, and not beneath example.com.
func matches(host link.EgressHost, name string) bool {
	return spec.HostMatches(host.Host, name) && !strings.Contains(name, `\`)
}

// openings lists what a look-up opens under some hosts.
func (l LookUp) openings(hosts []link.EgressHost) (openings []Opening) {
	if !l.Address.Is4() || !addresses.IsPublic(l.Address) {
		return nil
	}
	for _, host := range hosts {
		if !matches(host, l.Name) {
			continue
		}
		if len(host.Ports) == 0 {
			return []Opening{{Address: l.Address}}
		}
		for _, port := range host.Ports {
			openings = append(openings, Opening{l.Address, port})
		}
	}
	return openings
}

// KeepsFlow reports whether an open flow may go on: some hosts still cover a name that led to it, however long ago.
func KeepsFlow(hosts []link.EgressHost, lookUps []LookUp, to netip.Addr, port link.Port) bool {
	opensPort := func(o Opening) bool { return o.Port == port || o.Port == link.Port{} }
	return slices.ContainsFunc(lookUps, func(l LookUp) bool { return l.Address == to && slices.ContainsFunc(l.openings(hosts), opensPort) })
}
