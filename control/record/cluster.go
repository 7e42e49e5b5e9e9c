// Package record has what control stores. A record's JSON is its stored form, and it has no other fields.
// Records are immutable once they are in the state, and so are their maps and slices.
package record

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Cluster is what the whole has once. Its id and ranges are fixed when the store is made.
type Cluster struct {
	// CreatedAt is the same in every backup, so restores count from it how far numbers must skip.
	CreatedAt time.Time    `json:"created_at,omitzero"`
	ID        string       `json:"id"`
	Subnet    netip.Prefix `json:"subnet"`
	// Controls are the URLs of control's processes.
	Controls []string `json:"controls,omitempty"`
	Restore  Restore  `json:"restore,omitzero"`
	// ServiceSubnet holds the workloads' stable addresses.
	ServiceSubnet netip.Prefix `json:"service_subnet"`
	// NextSubnet and NextAddress are where the searches for a free one go on.
	NextSubnet  int `json:"next_subnet,omitzero"`
	NextAddress int `json:"next_address,omitzero"`
}

// Restore is what is kept of the last time that the store was found to be an old one.
type Restore struct {
	// Paused means that nothing is decided, and nodes are told nothing, until an operator confirms.
	Paused bool      `json:"held,omitzero"`
	Reason string    `json:"reason"`
	AsOf   time.Time `json:"as_of"`
	// Epoch is the one in which that was found. What nodes have seen before it is accounted for.
	Epoch int64 `json:"epoch"`
	// Floor lies below every new revision, version, run and generation, and SequenceFloor below every new event's sequence.
	Floor         int `json:"floor"`
	SequenceFloor int `json:"sequence_floor"`
	// Suspicion is set while the pause rests only on what some nodes have reported.
	Suspicion *Suspicion `json:"suspicion,omitzero"`
}

// Suspicion is some nodes' claim that the store is an old one, with what it takes to withdraw that.
type Suspicion struct {
	Nodes  []string  `json:"nodes"`
	Since  time.Time `json:"since"`
	Before Restore   `json:"before"`
}

// Counters outlive the workload, secret or volume whose name they are kept under, so that no number is used twice.
type Counters struct {
	Revision        int `json:"revision,omitzero"`
	SettingsVersion int `json:"settings_version,omitzero"`
	Runs            int `json:"runs,omitzero"`
	SecretVersion   int `json:"secret_version,omitzero"`
	Operations      int `json:"operations,omitzero"`
	// Generation is the highest that a removed stateful unit had, since its key may come back.
	Generation int `json:"generation,omitzero"`
}

// Namespace owns workloads, secrets, volumes, grants and pushed images.
type Namespace struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	Caps      api.Caps  `json:"caps,omitzero"`
}

// Token is an API token, or a join token, without its secret.
type Token struct {
	Hash string `json:"hash"`
	Name string `json:"name,omitzero"`
	Join bool   `json:"join,omitzero"`
	// Control marks a join token that is for a standby control process.
	Control bool `json:"control,omitzero"`
	// Sealed is the admin token itself, encrypted, so that every control process writes the same client file.
	Sealed    []byte    `json:"sealed,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is zero for a token that lasts until it is revoked.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Metrics means that it may only read those.
	Metrics bool `json:"metrics,omitzero"`
	// Principal, as NAMESPACE/NAME, is the workload to whose scope it is limited, and PrincipalID that workload's id.
	Principal   string `json:"principal,omitzero"`
	PrincipalID string `json:"principal_id,omitzero"`
	// Roles limit it to some namespaces. A token that nothing limits is an admin.
	Roles []Role `json:"roles,omitempty"`
}

// Role is a token's role in one namespace, and not in a later one of the same name.
type Role struct {
	Role        api.Role `json:"role"`
	Namespace   string   `json:"namespace"`
	NamespaceID string   `json:"namespace_id"`
}

// RolesPrefix starts the Hash of a token that has Roles. A release that knows no roles would take the token for an admin's,
// but looks only for bare hashes, and so refuses it.
const RolesPrefix = "roles:"

// Expired reports whether the token's time has passed.
func (t Token) Expired(now time.Time) bool { return !t.ExpiresAt.IsZero() && !now.Before(t.ExpiresAt) }

// ListedName is the name by which the token is listed and revoked. A join token's follows from its hash.
func (t Token) ListedName() string {
	if t.Join {
		return fmt.Sprintf("join-%.8s", t.Hash)
	}
	return t.Name
}

// Secret is one version of a secret, encrypted.
type Secret struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Version   int       `json:"version"`
	CreatedAt time.Time `json:"created_at"`
	CreatedBy string    `json:"created_by"`
	Sealed    []byte    `json:"sealed"`
	// FileOnly marks a value that Linux cannot pass in a variable.
	FileOnly bool `json:"file_only,omitzero"`
}

// Identity names this version and no other, ever.
func (s *Secret) Identity() string { return fmt.Sprintf("%s/%s/%019d", s.Namespace, s.Name, s.Version) }

// Tag is a pushed image's name.
type Tag struct {
	// Namespace is empty for the cluster's.
	Namespace string `json:"namespace,omitzero"`
	// Name is canonical.
	Name     string    `json:"name"`
	Digest   string    `json:"digest"`
	PushedAt time.Time `json:"pushed_at"`
}

// Image is a pushed image whose blobs control holds. Each owner that has pushed a digest has its own record of it.
type Image struct {
	// Namespace is empty for the cluster's.
	Namespace string `json:"namespace,omitzero"`
	// Resolved is what a plan writes for it, but for the name.
	Resolved  spec.Resolved `json:"resolved"`
	SizeBytes int64         `json:"size_bytes"`
	// Blobs are the digests of the parts that its owner has pushed.
	Blobs []string `json:"blobs"`
	// BlobBytes has their sizes, for the cap on disk. The first release's records lack it, and count toward no cap.
	BlobBytes map[string]int64 `json:"blob_bytes,omitempty"`
	KeepUntil time.Time        `json:"keep_until,omitzero"`
}
