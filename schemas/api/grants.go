package api

import (
	"time"
)

const grantPath = namespacePath + "/grants/{name}"

// The routes of cross-cluster grants.
var (
	ListGrants = route[None, Grants]("listGrants", get, namespacePath+"/grants", 200,
		"List the grants that were given or accepted.", paged()...)
	CreateGrant = route[NewGrant, Grant]("createGrant", post, namespacePath+"/grants", 201,
		"Let one workload of another cluster reach one port.")
	AcceptGrant = route[GrantAcceptance, Grant]("acceptGrant", put, grantPath, 201, "Accept another cluster's grant under a name.")
	RevokeGrant = route[None, Grant]("revokeGrant", del, grantPath, 200, "Remove a grant, and cut its connections.")
)

// NewGrant asks for a grant.
type NewGrant struct {
	Name string `json:"name"`
	// Workload is this cluster's, and Port the name or number of one of its TCP listens.
	Workload string `json:"workload"`
	Port     string `json:"port"`
	// To is the caller.
	To GrantParty `json:"to"`
	// TTLSeconds is how long it lasts. Default: until it is revoked.
	TTLSeconds int `json:"ttl_seconds,omitzero" jsonschema:"maximum=3153600000"`
	// Nodes are to be its gateways. Default: three at most, those with the workload's pods first.
	Nodes []string `json:"nodes,omitempty" jsonschema:"maxItems=8"`
	// Addresses are the HOST:PORT at which the other cluster reaches the gateways. Default: their public addresses, with the port 7445.
	Addresses []string `json:"addresses,omitempty" jsonschema:"maxItems=8"`
}

// GrantParty is a workload of some cluster.
type GrantParty struct {
	// Cluster is that cluster's identity.
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
}

// GrantAcceptance takes up a grant.
type GrantAcceptance struct {
	// Offer is as the owner's cluster gave it.
	Offer string `json:"offer" jsonschema:"maxLength=8192"`
}

// Grant lets a workload of one cluster reach a port of a workload of another.
type Grant struct {
	Name string `json:"name"`
	// Accepted means that this cluster is the caller's, and not the owner's.
	Accepted bool       `json:"accepted"`
	Owner    GrantParty `json:"owner"`
	Caller   GrantParty `json:"caller"`
	// Port is the number that the caller dials.
	Port int `json:"port"`
	// State is active, expired, or broken with a Reason. The caller's cluster does not learn of a revocation.
	State     string    `json:"state"`
	Reason    string    `json:"reason,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Addresses []string  `json:"addresses"`
	// Nodes are the owner's gateways. Away lists those that hear of no change, a revocation included, until they connect again.
	Nodes []string `json:"nodes,omitempty"`
	Away  []string `json:"away,omitempty"`
	// Offer is what the caller's cluster accepts. It holds no secret.
	Offer string `json:"offer,omitzero"`
}

// Grants lists a namespace's grants by name.
type Grants struct {
	// Cluster is this cluster's identity, which an owner names in a grant. It is no secret.
	Cluster string  `json:"cluster"`
	Grants  []Grant `json:"grants"`
	Page
}
