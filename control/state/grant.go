package state

import (
	"net/netip"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

const kindGrant = "grant"

// Grant is this cluster's end of a cross-cluster grant. It never changes.
type Grant struct {
	Name      string         `json:"name"`
	Owner     api.GrantParty `json:"owner"`
	Caller    api.GrantParty `json:"caller"`
	Port      uint16         `json:"port"`
	Gateways  []string       `json:"gateways"`
	CreatedAt time.Time      `json:"created_at"`
	// End lacks its seed, which follows from the secrets' key.
	End link.GrantEnd `json:"end"`

	// The owner's end has these. A later workload of the same name inherits nothing.
	WorkloadID string   `json:"workload_id,omitzero"`
	PortName   string   `json:"port_name,omitzero"`
	Nodes      []string `json:"nodes,omitempty"`

	// Address is what the name resolves to, at the caller's end.
	Address netip.Addr `json:"address,omitzero"`
}

// Accepted reports whether this is the caller's end.
func (g *Grant) Accepted() bool { return g.WorkloadID == "" }

// Local is the party that is in this cluster.
func (g *Grant) Local() api.GrantParty {
	if g.Accepted() {
		return g.Caller
	}
	return g.Owner
}

func (g *Grant) key() string { return g.Local().Namespace + "/" + g.Name }

// AddGrant stores a grant whose name is free in a namespace that exists.
func (s *State) AddGrant(g *Grant) {
	s.Namespaces[g.Local().Namespace].Grants[g.Name] = g
	if g.Accepted() {
		s.grantAt[g.Address] = g
	}
	s.put(kindGrant, g.key(), g)
	s.regrant(g, func(grants []*Grant) []*Grant { return append(grants, g) })
}

// RemoveGrant forgets a grant.
func (s *State) RemoveGrant(g *Grant) {
	delete(s.Namespaces[g.Local().Namespace].Grants, g.Name)
	delete(s.grantAt, g.Address)
	s.remove(kindGrant, g.key())
	s.regrant(g, func(grants []*Grant) []*Grant {
		return slices.DeleteFunc(grants, func(other *Grant) bool { return other == g })
	})
}

func (s *State) regrant(g *Grant, change func([]*Grant) []*Grant) {
	local := g.Local()
	path := WorkloadPath(local.Namespace, local.Workload)
	s.grantsOf[path] = change(slices.Clone(s.grantsOf[path]))
	if len(s.grantsOf[path]) == 0 {
		delete(s.grantsOf, path)
	}
	if w := s.Namespaces[local.Namespace].Workloads[local.Workload]; w != nil {
		s.Touch(w)
	}
}

// GrantsOf lists the grants, at either end, that have a workload's name. The list is replaced, never changed.
func (s *State) GrantsOf(w *Workload) []*Grant {
	if len(s.grantsOf) == 0 {
		return nil
	}
	return s.grantsOf[w.Path()]
}

// GrantAt finds the accepted grant that has an address. It is nil if none has.
func (s *State) GrantAt(address netip.Addr) *Grant { return s.grantAt[address] }

func (s *State) loadGrant(_ string, g *Grant) error {
	if s.Namespaces[g.Local().Namespace] == nil {
		return errOrphan
	}
	s.AddGrant(g)
	return nil
}
