package record

import (
	"net/netip"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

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
