package link

import (
	"net/netip"
	"time"
)

// GrantPort is the TCP port at which a gateway node takes other clusters' connections.
const GrantPort = 7445

// GrantEnd is one cluster's end of a cross-cluster grant. Each end shows a certificate that its cluster's key has signed.
type GrantEnd struct {
	// ID is the same in both clusters.
	ID string `json:"id"`
	// ExpiresAt is zero for a grant that lasts until it is revoked.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Certificate is in DER, and Seed is its Ed25519 key. The store never holds that.
	Certificate []byte `json:"certificate"`
	Seed        []byte `json:"seed,omitzero"`
	// PeerKey is the other cluster's, and PeerName the common name that it must have signed.
	PeerKey  []byte `json:"peer_key"`
	PeerName string `json:"peer_name"`
}

// GrantServed is a grant that a node is a gateway for.
type GrantServed struct {
	GrantEnd   `json:"end"`
	WorkloadID string `json:"workload_id"`
	// Port is the name of one of the service's.
	Port string `json:"port"`
}

// GrantCalled is a grant that a pod connects to.
type GrantCalled struct {
	GrantEnd `json:"end"`
	// Name resolves to Address, which is in the caller's own range of services.
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
	// Gateways are the other cluster's, as HOST:PORT.
	Gateways []string `json:"gateways"`
}
