package ingress

import (
	"net/netip"
	"slices"
)

// Cluster has the addresses from which a pod's request can come.
type Cluster struct {
	// Pods holds every pod's. A request from there gets only the routes of its Caller.
	Pods netip.Prefix `json:"pods"`
	// Machines, in order, are those that pods' traffic carries once it has left its node.
	Machines []netip.Addr `json:"machines,omitempty"`
}

// Caller says which routes a pod of this node may use. One firewall rule covers them all, so the proxy tells them apart.
type Caller struct {
	// AllPlain and AllTLS open every route at that port, as to a client outside the cluster.
	AllPlain bool `json:"all_plain,omitzero"`
	AllTLS   bool `json:"all_tls,omitzero"`
	// Ports names the routes of the workloads that it connects to, by workload id.
	Ports map[string][]string `json:"ports,omitempty"`
}

func (c *Cluster) has(address netip.Addr) bool {
	_, isMachine := slices.BinarySearchFunc(c.Machines, address, netip.Addr.Compare)
	return isMachine || c.Pods.Contains(address)
}

// allows reports whether a peer may use a route, at the port for TLS or the other.
func (t *table) allows(peer netip.Addr, r *route, overTLS bool) bool {
	if !t.cluster.Load().Pods.Contains(peer) {
		return true
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	caller := t.callers[peer]
	return caller != nil && (overTLS && caller.AllTLS || !overTLS && caller.AllPlain || slices.Contains(caller.Ports[r.workloadID], r.Port))
}
