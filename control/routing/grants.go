package routing

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// refreshGrants follows the coming and going of a workload's grants.
func (t *Table) refreshGrants(s *service, r *round) {
	var grants []*record.Grant
	if s.current != nil {
		grants = t.state.GrantsOf(s.workload)
	}
	if slices.Equal(grants, s.grants) {
		return
	}
	updateGateways := func(change func(map[string]map[*record.Grant]bool, string, *record.Grant)) {
		s.eachGateway(func(node string, g *record.Grant) {
			change(t.gateways, node, g)
			if v := t.views[node]; v != nil {
				v.news.grants = true
				v.wake()
			}
		})
	}
	updateGateways(multimap.Remove)
	s.grants, r.relink[s], r.policies[s] = grants, true, true
	updateGateways(multimap.Add)
}

// eachGateway visits the nodes that reach the service for other clusters. They use it as its callers' nodes do.
func (s *service) eachGateway(visit func(node string, g *record.Grant)) {
	for _, g := range s.grants {
		if g.WorkloadID == s.workload.ID {
			for _, node := range g.Nodes {
				visit(node, g)
			}
		}
	}
}

// served lists the grants that a node is a gateway for. It is never nil.
func (t *Table) served(node string) []link.GrantServed {
	served := []link.GrantServed{}
	for g := range t.gateways[node] {
		served = append(served, link.GrantServed{GrantEnd: g.End, WorkloadID: g.WorkloadID, Port: g.PortName})
	}
	slices.SortFunc(served, func(a, b link.GrantServed) int { return cmp.Compare(a.ID, b.ID) })
	return served
}

// called lists the grants that a revision connects to and that were accepted for its workload.
func (s *service) called(content *state.Content) (called []link.GrantCalled) {
	for _, g := range s.grants {
		if g.Accepted() && slices.ContainsFunc(content.Pod.Connects, func(connect spec.Connect) bool { return connect.Grant == g.Name }) {
			called = append(called, link.GrantCalled{GrantEnd: g.End, Name: g.Name, Address: netip.AddrPortFrom(g.Address, g.Port),
				Gateways: g.Gateways})
		}
	}
	return called
}
