package record

import (
	"cmp"
	"net/netip"

	"github.com/zero/zero/schemas/api"
)

// Node is a machine that has joined.
type Node struct {
	Name string `json:"name"`
	// KeyHash pins the key of its certificate.
	KeyHash string            `json:"key_hash"`
	Subnet  netip.Prefix      `json:"subnet"`
	Labels  map[string]string `json:"labels"`
	// Host is nil until its agent first reports.
	Host *api.Host `json:"host,omitzero"`
	Mesh Mesh      `json:"mesh,omitzero"`
	// Protocol is the link's, as its agent last spoke it. It is 0 until then, and in what the first release stored.
	Protocol int `json:"protocol,omitzero"`
	// NextPort is where the search for a port to lease goes on.
	NextPort int  `json:"next_port,omitzero"`
	Draining bool `json:"draining,omitzero"`
	// Uninstalled means that it is draining because it asked to.
	Uninstalled bool `json:"uninstalled,omitzero"`
	// Unbalanced means that its silence has taken its units out of balancing. It is stored, so that a restart does not put them back.
	Unbalanced bool `json:"unbalanced,omitzero"`
	// HungUp means that it was the agent that closed the session before that silence, so the machine was up.
	HungUp    bool      `json:"hung_up,omitzero"`
	Rejoining Rejoining `json:"rejoining,omitzero"`
}

// Mesh is how a node is reached.
type Mesh struct {
	PublicKey     string         `json:"public_key"`
	Endpoint      netip.AddrPort `json:"endpoint"`
	PublicAddress netip.Addr     `json:"public_address,omitzero"`
}

// PublicAddress is where clients reach the node's public ports.
func (n *Node) PublicAddress() netip.Addr {
	return cmp.Or(n.Mesh.PublicAddress, n.Mesh.Endpoint.Addr())
}

// Matches reports whether the node has ever reported, and has all of the labels.
func (n *Node) Matches(labels map[string]string) bool {
	for name, wanted := range labels {
		if value, ok := n.Labels[name]; !ok || value != wanted {
			return false
		}
	}
	return n.Host != nil
}

// PortRange holds the ports that the node leases.
func (n *Node) PortRange() api.PortRange {
	if n.Host == nil || n.Host.PortRange.First < 1 || n.Host.PortRange.Last < n.Host.PortRange.First || n.Host.PortRange.Last > 65535 {
		return api.DefaultPortRange
	}
	return n.Host.PortRange
}

// Rejoining is a node's part in a restore.
type Rejoining struct {
	// Unchecked means that the node is told nothing until its pods have been compared with the store's.
	Unchecked bool `json:"unchecked,omitzero"`
	// Readmitted means that it joined after the store's time.
	Readmitted bool `json:"readmitted,omitzero"`
	// Strays are the units, by pod, of the pods that it runs and the store does not know. Such a unit gets no other pod meanwhile.
	Strays map[string]string `json:"strays,omitempty"`
}
