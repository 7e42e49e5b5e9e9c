package api

import (
	"net/netip"
	"time"
)

// Namespace owns workloads, secrets and volumes.
type Namespace struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	Workloads int       `json:"workloads"`
	Secrets   int       `json:"secrets"`
	Volumes   int       `json:"volumes"`
}

// Namespaces lists the namespaces by name.
type Namespaces struct {
	Namespaces []Namespace `json:"namespaces"`
}

// NewNamespace asks for a namespace.
type NewNamespace struct {
	Name string `json:"name"`
}

// SecretValue is a new version of a secret. No call ever returns one.
type SecretValue struct {
	// Value is the bytes, in base64.
	Value []byte `json:"value"`
}

// Secret describes a secret without its value.
type Secret struct {
	Name string `json:"name"`
	// Version is the current one.
	Version   int       `json:"version"`
	UpdatedAt time.Time `json:"updated_at"`
	UpdatedBy string    `json:"updated_by"`
	// Versions lists those that are kept.
	Versions []int `json:"versions"`
	// UsedBy lists the workloads whose current revision pins the secret.
	UsedBy []SecretUse `json:"used_by"`
}

// SecretUse is a workload's pin on a secret.
type SecretUse struct {
	Workload string `json:"workload"`
	Version  int    `json:"version"`
	// Outdated is set when the secret has a newer version.
	Outdated bool `json:"outdated"`
}

// Secrets lists a namespace's secrets by name.
type Secrets struct {
	Secrets []Secret `json:"secrets"`
}

// NewToken asks for an API token.
type NewToken struct {
	Name string `json:"name"`
	// Metrics makes a token that may only read metrics.
	Metrics bool `json:"metrics,omitzero"`
	// TTLSeconds is how long it lasts. Default: 90 days.
	TTLSeconds int `json:"ttl_seconds,omitzero" jsonschema:"maximum=3153600000"`
	// Principal, as NAMESPACE/NAME, limits the token to what that workload's principal may do.
	Principal string `json:"principal,omitzero" jsonschema:"maxLength=127"`
}

// Token describes an API token.
type Token struct {
	// Metrics is set if it may only read metrics.
	Metrics   bool      `json:"metrics,omitzero"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Principal is the workload, as NAMESPACE/NAME, to whose scope the token is limited.
	Principal string `json:"principal,omitzero"`
	// Token is the bearer token itself. Only the answer that creates it has it.
	Token string `json:"token,omitzero"`
}

// Tokens lists the API tokens by name.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// Image is an image that was pushed to control.
type Image struct {
	Name          string    `json:"name"`
	Digest        string    `json:"digest"`
	Architectures []string  `json:"architectures"`
	SizeBytes     int64     `json:"size_bytes"`
	PushedAt      time.Time `json:"pushed_at"`
}

// Images lists pushed images by name.
type Images struct {
	Images []Image `json:"images"`
}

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
	Token string `json:"token"`
	// Command joins the machine that it is run on.
	Command   string    `json:"command"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ClientConfig is the file that tells a client where control is.
type ClientConfig struct {
	URL string `json:"url"`
	// URLs are those of all of control's processes, if it has several. Calls go to the active one.
	URLs []string `json:"urls,omitempty"`
	// CA is control's certificate authority, as PEM text.
	CA    string `json:"ca"`
	Token string `json:"token"`
}
