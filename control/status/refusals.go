package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/addresses"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	maxDenials     = 32
	internalDomain = "." + spec.Domain
	internetLine   = `{"internet": true}`
	allowedNow     = "the specs allow this now"
)

// Refused sums up what a workload's pods have lately been refused, most attempts first.
// Of a namespace in which the reader has no role, it tells only of the ports that admit the workload.
func Refused(s state.View, w *state.Workload, reader api.Identity) (shown []api.Refusal) {
	e, counts := explainer{View: s, reader: reader}, map[link.Denial]uint64{}
	for _, u := range s.UnitsOf(w) {
		if u.Pod == nil {
			continue
		}
		for _, refusal := range u.Report.Denials {
			counts[link.Denial{Name: refusal.Name, Address: refusal.Address, Port: refusal.Port}] += refusal.Count
		}
	}
	var sums []link.Denial
	for refusal, count := range counts {
		refusal.Count = count
		sums = append(sums, refusal)
	}
	slices.SortFunc(sums, func(a, b link.Denial) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name), a.Address.Compare(b.Address),
			cmp.Compare(a.Port.Number, b.Port.Number), cmp.Compare(a.Port.Protocol, b.Port.Protocol))
	})
	for _, sum := range sums[:min(len(sums), maxDenials)] {
		var refusal api.Refusal
		if sum.Name != "" {
			refusal = e.refusedName(w, strings.TrimSuffix(sum.Name, "."))
		} else {
			refusal = e.refusedAddress(w, sum.Address, sum.Port)
		}
		refusal.Count = sum.Count
		shown = append(shown, refusal)
	}
	return shown
}

// explainer explains refusals to a reader.
type explainer struct {
	state.View
	reader api.Identity
}

// hidden reports whether a workload, which may be nil, and its port, which may be zero, are none of the reader's to know of.
func (s explainer) hidden(caller, target *state.Workload, port link.Port) bool {
	if target == nil {
		return true
	}
	listens := s.known(caller, target, target.Current().Pod.ServiceListens())
	return !s.reader.Has(api.Viewer, target.Namespace) && !slices.ContainsFunc(listens,
		func(listen spec.Listen) bool { return port.Number == 0 || link.PortOf(listen).Covers(port) })
}

// known keeps those of a workload's ports that the reader may know of.
func (s explainer) known(caller, target *state.Workload, listens []spec.Listen) []spec.Listen {
	return slices.DeleteFunc(slices.Clone(listens), func(listen spec.Listen) bool {
		return !s.reader.Has(api.Viewer, target.Namespace) && !target.Admits(listen, caller.Caller())
	})
}

// otherNamespace is the advice for a hidden workload, and so also for one that is not there.
func otherNamespace(caller *state.Workload) string {
	return fmt.Sprintf(`if this is a workload of another namespace, its port needs {"namespace": %q, "workload": %q} in its from`,
		caller.Namespace, caller.Name)
}

func (s explainer) refusedName(caller *state.Workload, name string) api.Refusal {
	for _, connect := range caller.Current().Pod.Connects {
		if !slices.ContainsFunc(connect.As, func(alias string) bool { return strings.EqualFold(alias, name) }) {
			continue
		}
		if target, _ := s.Reached(caller.Namespace, connect); !s.hidden(caller, target, link.Port{}) {
			return s.refusedWorkload(caller, target, name, link.Port{})
		}
		if !s.reader.Has(api.Viewer, cmp.Or(connect.Namespace, caller.Namespace)) {
			return api.Refusal{To: name, Advice: otherNamespace(caller)}
		}
		return api.Refusal{To: name, Advice: "this names the workload " + connect.Workload + ", which does not exist"}
	}
	rest, internal := strings.CutSuffix(strings.ToLower(name), internalDomain)
	labels, namespace := strings.Split(rest, "."), caller.Namespace
	if internal && len(labels) > 1 {
		labels, namespace = labels[:len(labels)-1], labels[len(labels)-1]
	}
	target, _ := s.Workload(namespace, labels[len(labels)-1])
	if target != nil && len(labels) == 2 && !internal {
		if _, err := s.Unit(target, labels[0]); err != nil {
			target = nil // such as go.dev beside a workload named dev
		}
	}
	switch g := state.Grants.Get(s, state.Key(caller.Namespace, rest)); {
	case g != nil && g.Accepted():
		return refusedGrant(caller, g, name, link.Port{})
	case !s.hidden(caller, target, link.Port{}) && len(labels) <= 2:
		return s.refusedWorkload(caller, target, name, link.Port{})
	case !s.reader.Has(api.Viewer, namespace):
		return api.Refusal{To: name, Advice: otherNamespace(caller)}
	case len(labels) > 1 && !internal:
		return refusedOutsideName(caller, name)
	}
	return api.Refusal{To: name, Advice: "there is no workload of this name"}
}

func isHost(c spec.Connect) bool { return c.Host != "" }

// refusedOutsideName offers a caller that lists its hosts one more, and not the whole internet.
func refusedOutsideName(caller *state.Workload, name string) api.Refusal {
	byName, lower := hasConnect(caller, isHost), strings.ToLower(name)
	switch {
	case hasConnect(caller, func(c spec.Connect) bool { return c.Internet || c.CIDR != "" && !byName }):
		return api.Refusal{To: name, Advice: allowedNow}
	case !byName:
		return api.Refusal{To: name, Connect: internetLine}
	case spec.CheckEgressHost(lower) != nil || strings.HasPrefix(name, "*"):
		return api.Refusal{To: name, Advice: "no host entry can have this name"}
	case hasConnect(caller, func(c spec.Connect) bool { return spec.HostMatches(c.Host, lower) }):
		return api.Refusal{To: name, Advice: allowedNow}
	}
	return api.Refusal{To: name, Connect: fmt.Sprintf(`{"host": %q}`, lower)}
}

func (s explainer) refusedAddress(caller *state.Workload, address netip.Addr, port link.Port) api.Refusal {
	at := func(host string) string {
		if port.Number == 0 {
			return host
		}
		return fmt.Sprintf("%s:%d/%s", host, port.Number, port.Protocol)
	}
	refusal := api.Refusal{To: at(address.String())}
	inCluster := s.Cluster().Subnet.Contains(address) || s.Cluster().ServiceSubnet.Contains(address)
	switch target, grant := s.WorkloadAt(address), s.GrantAt(address); {
	case grant != nil && s.reader.Has(api.Viewer, grant.Caller.Namespace):
		return refusedGrant(caller, grant, at(grant.Name), port)
	case inCluster && !s.reader.IsAdmin() && s.hidden(caller, target, port):
		refusal.Advice = otherNamespace(caller)
	case target != nil && port.Number == 0:
		refusal.Advice = "workloads are reached by TCP and UDP alone"
	case target != nil:
		return s.refusedWorkload(caller, target, at(target.Name), port)
	case inCluster:
		refusal.Advice = "no running unit has this address"
	case addresses.In(address, addresses.Unreachable):
		refusal.Advice = "no pod can reach this address"
	case isNode(s.View, address):
		return s.refusedNode(caller, refusal.To, address, port)
	case opensOutside(caller, address, port):
		refusal.Advice = allowedNow + ", unless the address is a node's or control's, where only public ports are open"
	case addresses.IsPublic(address) && port.Number != 0 && hasConnect(caller, func(c spec.Connect) bool { return c.Internet }):
		refusal.Connect = fmt.Sprintf(`{"internet": true, "ports": [{"port": %d, "protocol": %q}]}`, port.Number, port.Protocol)
	case addresses.IsPublic(address) && hasConnect(caller, isHost):
		refusal.Advice = "a host entry opens only its ports, at the addresses that the pod has lately looked up for it"
	case addresses.IsPublic(address):
		refusal.Connect = internetLine
	case port.Number == 0:
		refusal.Connect = fmt.Sprintf(`{"cidr": "%s/32"}`, address)
	default:
		refusal.Connect = fmt.Sprintf(`{"cidr": "%s/32", "ports": [{"port": %d, "protocol": %q}]}`, address, port.Number, port.Protocol)
	}
	return refusal
}

func hasConnect(w *state.Workload, match func(spec.Connect) bool) bool {
	return slices.ContainsFunc(w.Current().Pod.Connects, match)
}

// opensOutside reports whether internet or a cidr of the caller covers a destination.
func opensOutside(caller *state.Workload, address netip.Addr, port link.Port) bool {
	return hasConnect(caller, func(c spec.Connect) bool {
		prefix, err := netip.ParsePrefix(c.CIDR)
		covered := err == nil && prefix.Contains(address) || c.Internet && addresses.IsPublic(address)
		return covered && (len(c.Ports) == 0 || slices.Contains(c.Ports, spec.Port{Port: int(port.Number), Protocol: port.Protocol}))
	})
}

// refusedNode explains a refusal at a node's address, where a balanced public port leads to its workload.
func (s explainer) refusedNode(caller *state.Workload, to string, address netip.Addr, port link.Port) api.Refusal {
	owner := s.PublicOwner(spec.Port{Port: int(port.Number), Protocol: port.Protocol})
	if owner == nil && port.Protocol == spec.TCP && (port.Number == spec.HTTPPort || port.Number == spec.HTTPSPort) && s.HasRoutes() {
		return api.Refusal{To: to, Advice: "nodes serve host names here; add the workload that has the host name to pod.connects"}
	}
	if owner == nil {
		return api.Refusal{To: to, Advice: "this is a node's address; connect to a workload by its name"}
	}
	if opensOutside(caller, address, port) {
		return api.Refusal{To: to, Advice: allowedNow}
	}
	listens := owner.Current().Pod.Listens
	behind := listens[slices.IndexFunc(listens, func(listen spec.Listen) bool {
		return listen.Public != nil && listen.Public.Port == int(port.Number) && listen.Protocol == port.Protocol
	})]
	if s.hidden(caller, owner, link.PortOf(behind)) {
		return api.Refusal{To: to, Advice: otherNamespace(caller)}
	}
	return s.refusedWorkload(caller, owner, to, link.PortOf(behind))
}

func refusedGrant(caller *state.Workload, g *record.Grant, to string, port link.Port) api.Refusal {
	switch {
	case g.Caller.Namespace != caller.Namespace || g.Caller.Workload != caller.Name:
		return api.Refusal{To: to, Advice: fmt.Sprintf("the grant %s is for the workload %s alone", g.Name, g.Caller.Workload)}
	case port.Number != 0 && port != link.Port{Protocol: spec.TCP, Number: g.Port}:
		return api.Refusal{To: to, Advice: fmt.Sprintf("the grant %s is for the port %d/tcp alone", g.Name, g.Port)}
	case hasConnect(caller, func(c spec.Connect) bool { return c.Grant == g.Name }):
		return api.Refusal{To: to, Advice: allowedNow}
	}
	return api.Refusal{To: to, Connect: fmt.Sprintf(`{"grant": %q}`, g.Name)}
}

func isNode(s state.View, address netip.Addr) bool {
	for _, n := range state.Nodes.All(s) {
		if n.Mesh.Endpoint.Addr() == address || n.Mesh.PublicAddress == address {
			return true
		}
	}
	return false
}

// refusedWorkload explains a refusal of one port, or of the workload's name if there is no port.
func (s explainer) refusedWorkload(caller, target *state.Workload, to string, port link.Port) api.Refusal {
	refusal, listens := api.Refusal{To: to}, s.known(caller, target, target.Current().Pod.ServiceListens())
	wanted := func(listen spec.Listen) bool {
		return port.Number == 0 || link.PortOf(listen).Covers(port)
	}
	var named []spec.Listen // those that the caller's connects name already
	for _, connect := range caller.Current().Pod.Connects {
		if found, opened := s.Reached(caller.Namespace, connect); found == target {
			named = append(named, s.known(caller, target, opened)...)
		}
	}
	needsFrom := fmt.Sprintf(`needs {"namespace": %q, "workload": %q} in its from`, caller.Namespace, caller.Name)
	if slices.ContainsFunc(named, func(listen spec.Listen) bool { return wanted(listen) && target.Admits(listen, caller.Caller()) }) {
		return api.Refusal{To: to, Advice: allowedNow}
	}
	if i := slices.IndexFunc(named, wanted); i >= 0 {
		return api.Refusal{To: to, Advice: fmt.Sprintf("the port %s of %s %s", named[i].Name, target.Name, needsFrom)}
	}
	// A numbered entry opens less than one of any port.
	i := slices.IndexFunc(listens, func(listen spec.Listen) bool { return link.PortOf(listen) == port })
	if i < 0 {
		i = slices.IndexFunc(listens, wanted)
	}
	switch {
	case i < 0:
		refusal.Advice = "add the port to the listens of " + target.Name + " first"
	case target.Namespace == caller.Namespace:
		refusal.Connect = fmt.Sprintf(`{"workload": %q, "port": %q}`, target.Name, listens[i].Name)
	default:
		refusal.Connect = fmt.Sprintf(`{"workload": %q, "namespace": %q, "port": %q}`, target.Name, target.Namespace, listens[i].Name)
		if !target.Admits(listens[i], caller.Caller()) {
			refusal.Advice = "that port also " + needsFrom
		}
	}
	return refusal
}
