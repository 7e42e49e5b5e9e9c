package state

import (
	"cmp"
	"maps"
	"net/netip"
	"time"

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
	// NextPort is where the search for a port to lease goes on.
	NextPort int  `json:"next_port,omitzero"`
	Draining bool `json:"draining,omitzero"`
	// Uninstalled means that it is draining because it asked to.
	Uninstalled bool `json:"uninstalled,omitzero"`
	// Unbalanced means that its silence has taken its units out of balancing. It is stored, so that a restart does not put them back.
	Unbalanced bool `json:"unbalanced,omitzero"`
	// HungUp means that it was the agent that closed the last session, so the machine was up.
	HungUp    bool      `json:"hung_up,omitzero"`
	Rejoining Rejoining `json:"rejoining,omitzero"`

	// Connected means that it has a session, and has said there what it runs.
	Connected   bool      `json:"-"`
	SilentSince time.Time `json:"-"`
	// Lost means that it has been silent for too long.
	Lost bool `json:"-"`
	// Refused says why control cannot work with its agent's release.
	Refused string `json:"-"`
	// Abandoned means that it has been silent for so long that its stateless units are replaced.
	Abandoned       bool     `json:"-"`
	NetworkWarnings []string `json:"-"`
	// Units holds, by pod id, the units whose pods are assigned to it, ended ones too.
	Units map[string]*Unit `json:"-"`
	// Reserved is held by its live pods, and Leaving by those of them that are stopping.
	Reserved Usage `json:"-"`
	Leaving  Usage `json:"-"`
	// RoomMiB is what it last said that more volumes may take of its disk.
	RoomMiB int `json:"-"`

	leased map[uint16]bool
	domain Domain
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

// Domain is the values of the labels that units can be spread over.
type Domain struct{ Region, Zone string }

// Domain is the node's, with only the labels that a spread names.
func (n *Node) Domain(spread []string) (domain Domain) {
	for _, label := range spread {
		if label == "region" {
			domain.Region = n.domain.Region
		} else {
			domain.Zone = n.domain.Zone
		}
	}
	return domain
}

// store also copies the spread labels out, since placement reads them of every node.
func (s *State) store(n *Node) {
	n.domain = Domain{n.Labels["region"], n.Labels["zone"]}
	s.put(kindNode, n.Name, n)
}

// Usage is room on a node.
type Usage struct{ Pods, MemoryMiB, Ports int }

// Plus adds two usages.
func (u Usage) Plus(other Usage) Usage {
	return Usage{u.Pods + other.Pods, u.MemoryMiB + other.MemoryMiB, u.Ports + other.Ports}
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

// AddNode stores a node that is not connected yet.
func (s *State) AddNode(n *Node, now time.Time) {
	n.Units, n.leased, n.SilentSince = map[string]*Unit{}, map[uint16]bool{}, now
	s.Nodes[n.Name] = n
	s.store(n)
}

// Node finds a node.
func (s *State) Node(name string) (*Node, error) {
	if n := s.Nodes[name]; n != nil {
		return n, nil
	}
	return nil, api.Errorf(api.NotFound, "there is no node %.80q; `zero node list` shows those there are", name)
}

// RemoveNode forgets a node that has no pods.
func (s *State) RemoveNode(n *Node) {
	delete(s.Nodes, n.Name)
	s.remove(kindNode, n.Name)
	s.changes.Nodes = append(s.changes.Nodes, n.Name)
}

// SaveNode stores a node's changed fields.
func (s *State) SaveNode(n *Node) {
	s.store(n)
	s.changes.Nodes = append(s.changes.Nodes, n.Name)
	s.TouchNode(n)
}

// TouchNode touches every workload that a change of the node can matter to.
func (s *State) TouchNode(n *Node) {
	for _, u := range n.Units {
		s.Touch(u.Workload)
		s.Shelve(u)
	}
	maps.Copy(s.dirty, s.daemons)
	s.roomChanged()
}
