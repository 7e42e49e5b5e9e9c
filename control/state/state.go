// Package state is control's picture of the cluster, in memory. Its methods keep the indexes
// right and note what must be stored and published. Nothing here decides, locks or writes.
//
// A record's JSON is its stored form. Fields tagged "-" are derived, or are reported again by agents.
package state

import (
	"crypto/rand"
	"net/netip"
	"strings"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// State is the whole cluster.
type State struct {
	Cluster    Cluster
	Namespaces map[string]*Namespace
	Nodes      map[string]*Node
	// Tokens are by hash.
	Tokens map[string]Token
	// Tags are pushed images' names, and Images what they stand for, by digest.
	Tags   map[string]Tag
	Images map[string]*Image
	// LastAudit is the sequence of the newest entry in the record of changes.
	LastAudit int

	// Logs are by workload path. KeepEvents is how many events each keeps at least.
	Logs       map[string]*Log
	KeepEvents int
	// Now is the time of the batch under way, for the events that its changes bring.
	Now time.Time

	// SuspectsItself means that most nodes are away together. TrustedSince is when that last changed.
	SuspectsItself bool
	TrustedSince   time.Time

	addressed map[netip.Addr]*Workload
	public    map[spec.Port]*Workload

	openLogs map[*Log]bool
	counters map[string]Counters
	daemons  map[*Workload]bool
	waiting  map[*Workload]bool // those with a unit that no node has room for
	dirty    map[*Workload]bool
	changes  Changes
	volumes  volumeIndex
	writes   int

	grantsOf   map[string][]*Grant // by a workload's path
	grantAt    map[netip.Addr]*Grant
	strayUnits map[string]string // nil until it is needed
}

// Cluster is what the whole has once. Its id and ranges are fixed when the store is made.
type Cluster struct {
	// CreatedAt is the same in every backup, so restores count their leaps from it.
	CreatedAt time.Time `json:"created_at,omitzero"`

	ID     string       `json:"id"`
	Subnet netip.Prefix `json:"subnet"`
	// Controls are the URLs of control's processes.
	Controls []string `json:"controls,omitempty"`
	Restore  Restore  `json:"restore,omitzero"`
	// ServiceSubnet holds the workloads' stable addresses.
	ServiceSubnet netip.Prefix `json:"service_subnet"`
	// NextSubnet and NextAddress are where the searches for a free one go on.
	NextSubnet  int `json:"next_subnet,omitzero"`
	NextAddress int `json:"next_address,omitzero"`
}

// Counters outlive the workload or secret whose name they are kept under, so that no number is used twice.
type Counters struct {
	Revision        int `json:"revision,omitzero"`
	SettingsVersion int `json:"settings_version,omitzero"`
	Runs            int `json:"runs,omitzero"`
	SecretVersion   int `json:"secret_version,omitzero"`
	Operations      int `json:"operations,omitzero"`
}

// Moment is all that a decision needs from outside the state.
type Moment struct {
	Now   time.Time
	NewID func() string
}

// Present is the real clock with random ids.
func Present() Moment {
	return Moment{Now: time.Now(), NewID: func() string { return strings.ToLower(rand.Text()[:16]) }}
}

// New makes an empty state.
func New() *State {
	s := &State{
		Namespaces: map[string]*Namespace{}, Nodes: map[string]*Node{}, Tokens: map[string]Token{},
		Tags: map[string]Tag{}, Images: map[string]*Image{}, counters: map[string]Counters{},
		Logs: map[string]*Log{}, KeepEvents: KeepEvents, openLogs: map[*Log]bool{},
		grantsOf: map[string][]*Grant{}, grantAt: map[netip.Addr]*Grant{},
		addressed: map[netip.Addr]*Workload{}, public: map[spec.Port]*Workload{},
		daemons: map[*Workload]bool{}, waiting: map[*Workload]bool{}, dirty: map[*Workload]bool{},
		volumes: newVolumeIndex(),
	}
	s.TakeChanges()
	return s
}

// SetCluster stores the cluster's identity.
func (s *State) SetCluster(cluster Cluster) {
	s.Cluster = cluster
	s.put(kindCluster, "", cluster)
}

// Namespace owns workloads, secrets and volumes.
type Namespace struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`

	Workloads map[string]*Workload `json:"-"`
	Grants    map[string]*Grant    `json:"-"`
	// Secrets holds each name's kept versions, oldest first.
	Secrets map[string][]*Secret `json:"-"`
	Volumes map[string]*Volume   `json:"-"`

	pinners map[string]map[*Workload]bool // by secret: those that pin it, or did
}

// AddNamespace stores a new namespace.
func (s *State) AddNamespace(n *Namespace) {
	n.Workloads, n.Secrets, n.pinners = map[string]*Workload{}, map[string][]*Secret{}, map[string]map[*Workload]bool{}
	n.Volumes, n.Grants = map[string]*Volume{}, map[string]*Grant{}
	s.Namespaces[n.Name] = n
	s.put(kindNamespace, n.Name, n)
}

// RemoveNamespace forgets an empty namespace.
func (s *State) RemoveNamespace(n *Namespace) {
	s.dropLogs(n)
	delete(s.Namespaces, n.Name)
	s.remove(kindNamespace, n.Name)
}

// Namespace finds a namespace.
func (s *State) Namespace(name string) (*Namespace, error) {
	if n := s.Namespaces[name]; n != nil {
		return n, nil
	}
	return nil, api.Errorf(api.NotFound, "there is no namespace %.80q; create it with `zero namespace create`", name)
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
}

// Expired reports whether the token's time has passed.
func (t Token) Expired(now time.Time) bool { return !t.ExpiresAt.IsZero() && !now.Before(t.ExpiresAt) }

// AddToken stores a token.
func (s *State) AddToken(token Token) {
	s.Tokens[token.Hash] = token
	s.put(kindToken, token.Hash, token)
	s.changes.Tokens = append(s.changes.Tokens, token.Hash)
}

// RemoveTokens revokes the tokens that match, and reports whether any did.
func (s *State) RemoveTokens(match func(Token) bool) (found bool) {
	for hash, token := range s.Tokens {
		if match(token) {
			found = true
			delete(s.Tokens, hash)
			s.remove(kindToken, hash)
			s.changes.Tokens = append(s.changes.Tokens, hash)
		}
	}
	return found
}
