package spec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zero/zero/schemas/strict"
)

// IsLeased reports whether each unit has a port of its node for the entry.
func (l Listen) IsLeased() bool { return l.Public != nil && l.Public.PerUnit }

// TakesLease reports whether the entry has such a port, and not by sharing another entry's.
func (l Listen) TakesLease() bool { return l.IsLeased() && l.Public.SamePortAs == "" }

// ServiceListens leaves out the entries whose number differs from unit to unit, since callers in the cluster could not know it.
func (p *Pod) ServiceListens() []Listen {
	return slices.DeleteFunc(slices.Clone(p.Listens), func(l Listen) bool { return l.Port == LeasedPort })
}

// WithLeases gives the pod as one unit runs it, with a number in place of each LeasedPort. Leases are by the names of listens.
func (p *Pod) WithLeases(leases map[string]uint16) *Pod {
	if !slices.ContainsFunc(p.Listens, func(l Listen) bool { return l.Port == LeasedPort }) {
		return p
	}
	numbered := *p
	numbered.Listens = slices.Clone(p.Listens)
	for i, listen := range p.Listens {
		if number, leased := leases[listen.Name]; leased && listen.Port == LeasedPort {
			numbered.Listens[i].Port = ListenPort(number)
		}
	}
	return &numbered
}

// leases checks the entries that have the number of their lease, or share one.
func (c *checker) leases(listens []Listen, byName map[string]Listen) {
	shared := map[string]bool{}
	for i, listen := range listens {
		field := strict.Index("pod.listens", i)
		if listen.Port == LeasedPort && !listen.IsLeased() {
			c.fault(field+".port", "dependent", `"leased" is the number of a unit's own public port; add "public": {"per_unit": true}`)
		}
		if listen.Port == LeasedPort && len(listen.From) > 0 {
			c.fault(field+".from", "dependent", `no workload can connect to a "leased" port, since its number differs by unit`)
		}
		if listen.Public == nil || listen.Public.SamePortAs == "" {
			continue
		}
		field, name := field+".public.same_port_as", listen.Public.SamePortAs
		c.needs(field, true, "per_unit", listen.IsLeased())
		switch other, protocol := byName[name], cmp.Or(listen.Protocol, TCP); {
		case !reference(c, field, name, "pod.listens", byName):
		case !other.TakesLease():
			c.fault(field, "reference", fmt.Sprintf("%.80q leases no port of its own; it needs per_unit, and no same_port_as", name))
		case cmp.Or(other.Protocol, TCP) == protocol:
			c.fault(field, "protocol", fmt.Sprintf("%.80q is a %s port too; only a tcp and a udp port can share a number", name, protocol))
		case shared[name]:
			c.fault(field, "unique", fmt.Sprintf("another entry shares the port of %.80q", name))
		}
		shared[name] = true
	}
}

// leaseVariable checks a variable whose value is a leased port.
func (c *checker) leaseVariable(field, name string, ports map[string]Listen) {
	if reference(c, field, name, "pod.listens", ports) && !ports[name].IsLeased() {
		c.fault(field, "reference", fmt.Sprintf("%.80q has no per_unit, so its number is fixed; write that as the value", name))
	}
}
