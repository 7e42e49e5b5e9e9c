package state

import (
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

	// Connected means that it has a session, and has said there what it runs.
	Connected   bool      `json:"-"`
	SilentSince time.Time `json:"-"`
	// Lost means that it has been silent for too long.
	Lost bool `json:"-"`
	// Refused says why control cannot work with its agent's release.
	Refused string `json:"-"`
	// Units holds, by pod id, the units whose pods are assigned to it, ended ones too.
	Units map[string]*Unit `json:"-"`
	// Reserved is held by its live pods, and Leaving by those of them that are stopping.
	Reserved Usage `json:"-"`
	Leaving  Usage `json:"-"`
}

// Usage is room on a node.
type Usage struct{ Pods, MemoryMiB int }

// Plus adds two usages.
func (u Usage) Plus(other Usage) Usage {
	return Usage{u.Pods + other.Pods, u.MemoryMiB + other.MemoryMiB}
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
	n.Units, n.SilentSince = map[string]*Unit{}, now
	s.Nodes[n.Name] = n
	s.put(kindNode, n.Name, n)
}

// SaveNode stores a node's changed fields.
func (s *State) SaveNode(n *Node) {
	s.put(kindNode, n.Name, n)
	s.changes.Nodes = append(s.changes.Nodes, n.Name)
	s.TouchNode(n)
}

// TouchNode touches every workload that a change of the node can matter to.
func (s *State) TouchNode(n *Node) {
	for _, u := range n.Units {
		s.Touch(u.Workload)
	}
	maps.Copy(s.dirty, s.daemons)
	s.roomChanged()
}
