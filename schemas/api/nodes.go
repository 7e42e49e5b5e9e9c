package api

import (
	"net/netip"
	"time"
)

// Node is a machine that runs pods.
type Node struct {
	Name  string    `json:"name"`
	State NodeState `json:"state"`
	// Reason gives the cause and the next step while the node is silent or draining.
	Reason    string `json:"reason,omitzero"`
	Connected bool   `json:"connected"`
	// Draining is set from a drain until an undrain, whatever the state.
	Draining bool              `json:"draining"`
	Labels   map[string]string `json:"labels"`
	// MeshAddress is where other nodes reach it, and PublicAddress where clients do.
	MeshAddress   netip.AddrPort `json:"mesh_address,omitzero"`
	PublicAddress netip.Addr     `json:"public_address,omitzero"`
	// Subnet holds its pods' addresses.
	Subnet netip.Prefix `json:"subnet"`
	Host   Host         `json:"host"`
	// Pods counts its live pods.
	Pods int `json:"pods"`
	// ReservedMemoryMiB is what those pods hold of the host's memory.
	ReservedMemoryMiB int `json:"reserved_memory_mib"`
	// ReservedCPU is the cores that they reserve of its CPUs.
	ReservedCPU float64 `json:"reserved_cpu"`
}

// NodeState is where a node stands.
type NodeState string

// The states of a node.
const (
	NodeConnecting NodeState = "connecting" // it has had no session for a moment
	NodeReady      NodeState = "ready"      // it takes pods
	NodeDraining   NodeState = "draining"   // its pods are moving off
	NodeDrained    NodeState = "drained"    // it has no pods, and takes none
	NodeSilent     NodeState = "silent"     // its units are lost
)

// ForgetNode confirms that a node runs nothing any more.
type ForgetNode struct {
	// Confirm must be the node's name.
	Confirm string `json:"confirm"`
}

// Host is what an agent says of its machine.
type Host struct {
	AgentVersion string `json:"agent_version"`
	Architecture string `json:"architecture"`
	// OCIRuntime is the path of the runc or crun in use.
	OCIRuntime string `json:"oci_runtime"`
	CPUs       int    `json:"cpus"`
	// MemoryMiB is what pods may reserve in all.
	MemoryMiB int `json:"memory_mib"`
	MaxPods   int `json:"max_pods"`
	// PortRange holds the ports that are leased to units with a per_unit public port.
	PortRange PortRange `json:"port_range,omitzero"`
	// GrowsMountedVolumes means that a volume grows there while its pods run.
	GrowsMountedVolumes bool `json:"grows_mounted_volumes,omitzero"`
	// LacksRestic means that its volumes cannot be backed up or restored.
	LacksRestic bool `json:"lacks_restic,omitzero"`
	// Warnings are troubles of the machine, such as a nearly full disk.
	Warnings []string `json:"warnings"`
}

// PortRange is the ports from first to last.
type PortRange struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

// Contains reports whether a port is in the range.
func (r PortRange) Contains(port int) bool { return r.First <= port && port <= r.Last }

// Size is how many ports the range has.
func (r PortRange) Size() int { return r.Last - r.First + 1 }

// DefaultPortRange lies below the ports that Linux gives to outgoing connections.
var DefaultPortRange = PortRange{First: 20000, Last: 29999}

// MaxNodeLabels is how many labels a node may have.
const MaxNodeLabels = 64

// NodeLabels changes some of a node's labels, which are what settings.nodes and settings.spread refer to.
type NodeLabels struct {
	// Set adds or replaces labels.
	Set map[string]string `json:"set,omitempty" maxProperties:"64"`
	// Remove names those that go.
	Remove []string `json:"remove,omitempty" jsonschema:"maxItems=64"`
}

// Nodes lists the nodes by name.
type Nodes struct {
	Nodes []Node `json:"nodes"`
	Page
}

// NewJoinToken asks for a token with which nodes join.
type NewJoinToken struct {
	// Control makes it a token for one standby control process instead, which fetches the secrets' key with it.
	Control bool `json:"control,omitzero"`
	// TTLSeconds is how long it lasts. Default: one hour.
	TTLSeconds int `json:"ttl_seconds,omitzero" jsonschema:"maximum=3153600000"`
}

// JoinToken lets nodes join. It holds control's address and pins its CA.
type JoinToken struct {
	// Name is the one under which it is listed and revoked.
	Name  string `json:"name"`
	Token string `json:"token"`
	// Command joins the machine that it is run on.
	Command   string    `json:"command"`
	ExpiresAt time.Time `json:"expires_at"`
}
