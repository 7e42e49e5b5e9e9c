package link

import (
	"net/netip"
	"slices"

	"github.com/zero/zero/schemas/spec"
)

// BalancedTOS opens a flow that a node has balanced onto another's unit. It holds DSCP 7, one of those kept for local use.
// That is how the unit's own node tells it from a flow to KEY.WORKLOAD, and refuses it if the pod is not ready.
const BalancedTOS = 7 << 2

// Network tells a node what its own pods and public ports need, as a snapshot and then as changes.
// In each map an entry replaces the one of the same key, and null removes it.
type Network struct {
	// Sequence rises with each message of a session. The node reports it once it is in force.
	Sequence uint64 `json:"sequence"`
	// Snapshot means that whatever this message lacks is gone.
	Snapshot bool `json:"snapshot,omitzero"`
	// Hosts, unless nil, lists the addresses of all the cluster's machines. They are no part of "internet".
	Hosts []netip.Addr `json:"hosts,omitzero"`
	// Peers are the nodes that this one exchanges traffic with, by name.
	Peers map[string]*Peer `json:"peers,omitempty"`
	// Services are the workloads that the node's pods belong or connect to, and those with a
	// balanced public port, by workload id. Removing one removes its endpoints.
	Services map[string]*Service `json:"services,omitempty"`
	// Endpoints are the services' units, by workload id and then unit key.
	Endpoints map[string]map[string]*Endpoint `json:"endpoints,omitempty"`
	// Policies are those of the node's pods, by pod id. One comes no later than its pod's assignment.
	Policies map[string]*Policy `json:"policies,omitempty"`
	// Grants, unless nil, lists all that the node is a gateway for.
	Grants []GrantServed `json:"grants,omitzero"`
	// Certificates are by the host name that they serve, which may be a wildcard. They never reach a node's disk.
	Certificates map[string]*Certificate `json:"certificates,omitempty"`
	// Challenges are ACME's key authorizations for HTTP-01, by token.
	Challenges map[string]*string `json:"challenges,omitempty"`
}

// Certificate is a chain and its key, in PEM.
type Certificate struct {
	Chain []byte `json:"chain"`
	Key   []byte `json:"key"`
}

// Ranges are a cluster's addresses. They never change.
type Ranges struct {
	// Pods holds every node's subnet, and those are all of one size.
	Pods netip.Prefix `json:"pods"`
	// Services holds the workloads' stable addresses. Its first is given to none: units with no pod resolve to it.
	Services netip.Prefix `json:"services"`
}

// Peer is another node.
type Peer struct {
	// PublicKey is its WireGuard key, in base64.
	PublicKey string         `json:"public_key"`
	Endpoint  netip.AddrPort `json:"endpoint"`
	Subnet    netip.Prefix   `json:"subnet"`
}

// Service is a workload as its callers see it.
type Service struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// NamespaceID is set for a service with an access log, and says who may read that.
	NamespaceID string `json:"namespace_id,omitzero"`
	// Address stays the same for the workload's life.
	Address netip.Addr    `json:"address"`
	Ports   []ServicePort `json:"ports,omitempty"`
	// Wakes means that a caller waits for a unit to start, where it would be refused at once.
	Wakes bool `json:"wakes,omitzero"`
	// WakesUnits means the same for a caller that names a unit, unless that is among FailingUnits.
	WakesUnits   bool     `json:"wakes_units,omitzero"`
	FailingUnits []string `json:"failing_units,omitempty"`
	// Measured has the node report its requests and connections. Closing asks for them at once, since it is about to sleep.
	Measured bool `json:"measured,omitzero"`
	Closing  bool `json:"closing,omitzero"`
}

// HoldsFor reports whether a caller that names a unit waits for it.
func (s *Service) HoldsFor(key string, unit Endpoint) bool {
	return s.WakesUnits && !unit.Balanced && !unit.Protected && !unit.Started && !slices.Contains(s.FailingUnits, key)
}

// ServicePort is a listens entry.
type ServicePort struct {
	Name     string        `json:"name"`
	Protocol spec.Protocol `json:"protocol"`
	// Port is AnyPort for an entry of every port.
	Port uint16 `json:"port"`
	// Public is the port that every node opens for it.
	Public uint16 `json:"public,omitzero"`
	// HTTP has the host names under which every node serves it.
	HTTP *spec.PublicHTTP `json:"http,omitzero"`
}

// IsPublic reports whether every node takes clients for the port.
func (p ServicePort) IsPublic() bool { return p.Public != 0 || p.HTTP != nil }

// Endpoint is a unit of a service.
type Endpoint struct {
	// Pod, Node and Address are unset while the unit has no pod. The pod's node chooses the address and reports it.
	Pod     string     `json:"pod,omitzero"`
	Node    string     `json:"node,omitzero"`
	Address netip.Addr `json:"address,omitzero"`
	// Balanced means ready, accepting, not draining and on a connected node.
	Balanced bool `json:"balanced,omitzero"`
	// Protected keeps the unit's UDP flows while it is not balanced.
	Protected bool `json:"protected,omitzero"`
	// Started, of a unit that is not balanced and whose service wakes units, means that its pod has been ready and is not stopping.
	Started bool `json:"started,omitzero"`
	// Ports, unless nil, gives by name the service's ports that the pod serves, where its revision differs.
	Ports map[string]uint16 `json:"ports,omitzero"`
}

// Policy is a pod's listens and connects, with every name resolved.
type Policy struct {
	WorkloadID string `json:"workload_id"`
	Namespace  string `json:"namespace"`
	// Accepts are the only ports at which the pod is reached.
	Accepts []Accept `json:"accepts,omitempty"`
	// Reaches holds the connects to workloads that exist and admit this one.
	Reaches []Reach `json:"reaches,omitempty"`
	// Aliases gives the workload's id for each name of those connects' as, in lower case.
	Aliases  map[string]string `json:"aliases,omitempty"`
	Internet bool              `json:"internet,omitzero"`
	CIDRs    []CIDR            `json:"cidrs,omitempty"`
	Grants   []GrantCalled     `json:"grants,omitempty"`
	// InternetPorts, unless empty, narrows Internet.
	InternetPorts []Port `json:"internet_ports,omitempty"`
	// Hosts are the outside names whose public addresses the pod reaches once it has looked them up.
	Hosts []EgressHost `json:"hosts,omitempty"`
	// MeasuresCPU has the node report how much the pod uses.
	MeasuresCPU bool `json:"measures_cpu,omitzero"`
}

// Port is a port number with its protocol.
type Port struct {
	Protocol spec.Protocol `json:"protocol"`
	Number   uint16        `json:"number"`
}

// AnyPort is the number of a service's port, an accept or a reach that stands for every port of its protocol.
const AnyPort = 0

// PortOf gives the port of a planned listens entry.
func PortOf(listen spec.Listen) Port {
	if listen.Port == spec.AnyPort {
		return Port{listen.Protocol, AnyPort}
	}
	return Port{listen.Protocol, uint16(listen.Port)}
}

// Covers reports whether the port is another, or stands for it.
func (p Port) Covers(other Port) bool { return p == other || p == Port{other.Protocol, AnyPort} }

// MeshPort is the UDP port of every node's WireGuard.
const MeshPort = 51871

const sshPort = 22

// ReservedPorts lists those that every node keeps for itself, so that no public port opens there.
func ReservedPorts() []Port {
	return []Port{{spec.TCP, sshPort}, {spec.TCP, GrantPort}, {spec.UDP, MeshPort}}
}

// Accept is a port that a pod serves.
type Accept struct {
	Port Port `json:"port"`
	// Nodes names the peers that may reach it. Which of a node's pods may is for that node to enforce,
	// so a caller need not wait until its address is known everywhere.
	Nodes []string `json:"nodes,omitempty"`
	// AllNodes admits every peer, as a balanced public port must.
	AllNodes bool `json:"all_nodes,omitzero"`
	// Lease is the port of the node that leads to this pod alone.
	Lease uint16 `json:"lease,omitzero"`
}

// Reach is one port of a service, at its stable address and at each unit's.
type Reach struct {
	WorkloadID string `json:"workload_id"`
	Port       Port   `json:"port"`
}

// CIDR is a range outside the cluster. With no ports, all of it is open.
type CIDR struct {
	Range netip.Prefix `json:"range"`
	Ports []Port       `json:"ports,omitempty"`
}

// EgressHost is the host of a connects entry. With no ports, all are open.
type EgressHost struct {
	Host  string `json:"host"`
	Ports []Port `json:"ports,omitempty"`
}

// NetworkStatus is a node's side of the network. Each one is whole, but for Denials.
type NetworkStatus struct {
	// PublicKey and Endpoint are how peers reach the node's WireGuard.
	PublicKey string         `json:"public_key"`
	Endpoint  netip.AddrPort `json:"endpoint,omitzero"`
	// PublicAddress is where clients reach its public ports.
	PublicAddress netip.Addr `json:"public_address,omitzero"`
	// Applied is the Sequence of this session that is in force.
	Applied uint64 `json:"applied"`
	// Warnings are troubles for the operator, each with its next step.
	Warnings []string `json:"warnings,omitempty"`
	// Ingress is as of Applied, or later.
	Ingress IngressStatus `json:"ingress,omitzero"`
	// Denials replaces the recent denials of the pods that it names, by pod id.
	Denials map[string][]Denial `json:"refusals,omitempty"`
}

// Denial counts a pod's denied attempts to reach something that its connects lack:
// either a name that it looked up, or an address and port.
type Denial struct {
	// Name is whatever the pod asked for, with unprintable bytes escaped.
	Name    string     `json:"name,omitzero"`
	Address netip.Addr `json:"address,omitzero"`
	// Port is unset for protocols other than TCP and UDP.
	Port  Port   `json:"port,omitzero"`
	Count uint64 `json:"count"`
}
