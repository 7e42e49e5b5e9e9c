package api

import (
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
	// Use is what counts toward Caps, whether or not there are any.
	Use  Use  `json:"use"`
	Caps Caps `json:"caps"`
}

// Namespaces lists the namespaces by name.
type Namespaces struct {
	Namespaces []Namespace `json:"namespaces"`
	Page
}

// NewNamespace asks for a namespace.
type NewNamespace struct {
	Name string `json:"name"`
}

// SecretValue is a new version of a secret. No call ever returns one.
type SecretValue struct {
	// Value is the bytes, in base64.
	Value []byte `json:"value"`
	// IfAbsent makes it a conflict that the secret exists.
	IfAbsent bool `json:"if_absent,omitzero"`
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
	Page
}

// NewToken asks for an API token.
type NewToken struct {
	Name string `json:"name"`
	// Roles are what it may do. Default: admin, unless it is for metrics or a principal.
	Roles []NamespaceRole `json:"roles,omitzero" jsonschema:"minItems=1,maxItems=64"`
	// Metrics makes a token that may only read metrics.
	Metrics bool `json:"metrics,omitzero"`
	// TTLSeconds is how long it lasts. Default: 90 days.
	TTLSeconds int `json:"ttl_seconds,omitzero" jsonschema:"maximum=3153600000"`
	// Principal, as NAMESPACE/NAME, limits the token to what that workload's principal may do.
	Principal string `json:"principal,omitzero" jsonschema:"maxLength=127"`
}

// Token describes an API token.
type Token struct {
	// Join marks a token with which nodes join. It cannot call the API.
	Join bool `json:"join,omitzero"`
	// Metrics is set if it may only read metrics.
	Metrics   bool      `json:"metrics,omitzero"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Principal is the workload, as NAMESPACE/NAME, to whose scope the token is limited.
	Principal string `json:"principal,omitzero"`
	// Roles are what it may do. A role in a namespace ends when that is deleted.
	Roles []NamespaceRole `json:"roles"`
	// Token is the bearer token itself. Only the answer that creates it has it.
	Token string `json:"token,omitzero"`
	// Login is the word that zero login takes: the token, control's addresses and the hash of its CA. It is as secret as the token.
	Login string `json:"login,omitzero"`
}

// Tokens lists the API tokens and the unexpired join tokens, by name.
type Tokens struct {
	Tokens []Token `json:"tokens"`
	Page
}

// Image is an image that was pushed to control.
type Image struct {
	// Namespace is left out for an image of the cluster, which every namespace may run.
	Namespace     string    `json:"namespace,omitzero"`
	Name          string    `json:"name"`
	Digest        string    `json:"digest"`
	Architectures []string  `json:"architectures"`
	SizeBytes     int64     `json:"size_bytes"`
	PushedAt      time.Time `json:"pushed_at"`
}

// Images lists pushed images by name.
type Images struct {
	Images []Image `json:"images"`
	Page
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
