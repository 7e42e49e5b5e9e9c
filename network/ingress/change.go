package ingress

import (
	"cmp"
	"net/netip"

	"github.com/zero/zero/schemas/link"
)

// Change tells a proxy what to serve, as a snapshot and then as differences.
// In each map an entry replaces the one of the same key, and null removes it.
type Change struct {
	// Snapshot means that whatever this change lacks is gone.
	Snapshot bool `json:"snapshot,omitzero"`
	// Services are by workload id. Removing one removes its units.
	Services map[string]*Service `json:"services,omitempty"`
	// Units are by workload id, and then by key.
	Units map[string]map[string]*Unit `json:"units,omitempty"`
	// Certificates are by the host name that they serve, which may be a wildcard.
	Certificates map[string]*link.Certificate `json:"certificates,omitempty"`
	// Challenges are ACME's key authorizations for HTTP-01, by token.
	Challenges map[string]*string `json:"challenges,omitempty"`
	// Cluster, unless nil, replaces the last one.
	Cluster *Cluster `json:"cluster,omitzero"`
	// Callers are this node's pods, by address.
	Callers map[netip.Addr]*Caller `json:"callers,omitempty"`
}

// IsEmpty reports whether it changes nothing.
func (c *Change) IsEmpty() bool {
	return !c.Snapshot && c.Cluster == nil && len(c.Services)+len(c.Units)+len(c.Certificates)+len(c.Challenges)+len(c.Callers) == 0
}

// Add makes a difference part of a sum of them, which has no nulls. The two share no map afterwards.
func (c *Change) Add(next Change) {
	addEntries(&c.Services, next.Services)
	addEntries(&c.Certificates, next.Certificates)
	addEntries(&c.Challenges, next.Challenges)
	addEntries(&c.Callers, next.Callers)
	c.Cluster = cmp.Or(next.Cluster, c.Cluster)
	if c.Units == nil {
		c.Units = map[string]map[string]*Unit{}
	}
	for id, changed := range next.Units {
		units := c.Units[id]
		addEntries(&units, changed)
		c.Units[id] = units
	}
	for id, service := range next.Services {
		if service == nil {
			delete(c.Units, id)
		}
	}
}

func addEntries[K comparable, V any](sum *map[K]*V, changes map[K]*V) {
	if *sum == nil {
		*sum = map[K]*V{}
	}
	for key, value := range changes {
		(*sum)[key] = value
		if value == nil {
			delete(*sum, key)
		}
	}
}

// Service is a workload with routes.
type Service struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Routes    []Route `json:"routes"`
	// NamespaceID is as in link.Service.
	NamespaceID string `json:"namespace_id,omitzero"`
	// Holds has a request wait for a unit, where it would be refused at once.
	Holds bool `json:"holds,omitzero"`
	// HoldsUnits does the same for a request that names a unit, if that is awaited or balanced.
	HoldsUnits bool `json:"holds_units,omitzero"`
	// Measured has WatchDemand report its requests, though it holds none.
	Measured bool `json:"measured,omitzero"`
}

// Route sends some host names' requests to one port of a service.
type Route struct {
	// Port is the name of the listens entry. It names the route too.
	Port string `json:"port"`
	// Hosts are in lower case. *.example.com stands for any one label before example.com.
	Hosts []string `json:"hosts"`
	// Path matches whole segments from the start of a request's.
	Path string `json:"path"`
	// TLS redirects plain HTTP. A route without it is served over plain HTTP alone.
	TLS bool `json:"tls,omitzero"`
	// H2C speaks HTTP/2 to the pod.
	H2C bool `json:"h2c,omitzero"`
	// PerUnit sends a request to the unit whose key is the first label of its host.
	PerUnit bool `json:"per_unit,omitzero"`
	// AccessLog has each request passed to Config.Log.
	AccessLog bool `json:"access_log,omitzero"`
}

// Unit is one unit of a service. It has no address while it has no pod.
type Unit struct {
	Address netip.Addr `json:"address,omitzero"`
	// Ports gives the number at which the pod serves each route.
	Ports    map[string]uint16 `json:"ports,omitempty"`
	Balanced bool              `json:"balanced,omitzero"`
	// Awaited means that a request which names the unit waits for it to be ready.
	Awaited bool `json:"awaited,omitzero"`
	// Local means that the pod is on this node.
	Local bool `json:"local,omitzero"`
}
