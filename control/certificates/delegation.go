package certificates

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/zero/zero/control/state"
)

// ChallengeLabel comes before a domain in the name at which DNS-01 looks.
const ChallengeLabel = "_acme-challenge."

// Delegation is how a wildcard's challenges come to control.
type Delegation struct {
	// Servers are the names that the NS records give.
	Servers []string
	// Records are all that the operator must make, as lines of a zone file.
	Records []string
}

// DelegationOf leads to every control process. Only the active one answers, and resolvers go on to the next.
func DelegationOf(v state.View, wildcard string) (d Delegation) {
	alias := "zero-control." + Domain(wildcard) + "."
	var addresses []string
	for _, control := range v.Cluster().Controls {
		parsed, err := url.Parse(control)
		if err != nil {
			continue
		}
		switch ip, err := netip.ParseAddr(parsed.Hostname()); {
		case err != nil && !isLocal(parsed.Hostname()) && strings.Contains(parsed.Hostname(), "."):
			d.Servers = append(d.Servers, parsed.Hostname()+".")
		case !ip.IsGlobalUnicast() || ip.IsPrivate():
			addresses = append(addresses, alias+" A <the public address of control's machine>")
		case ip.Is4():
			addresses = append(addresses, alias+" A "+ip.String())
		default:
			addresses = append(addresses, alias+" AAAA "+ip.String())
		}
	}
	if len(addresses) > 0 || len(d.Servers) == 0 {
		d.Servers = append(d.Servers, alias)
	}
	d.Servers = slices.Compact(slices.Sorted(slices.Values(d.Servers)))
	for _, server := range d.Servers {
		d.Records = append(d.Records, ChallengeLabel+Domain(wildcard)+". NS "+server)
	}
	d.Records = append(d.Records, slices.Compact(slices.Sorted(slices.Values(addresses)))...)
	return d
}
