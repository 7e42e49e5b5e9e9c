package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Role is what a token may do. Each role may do all that those before it may.
type Role string

// The roles. All but Admin are held in one namespace.
const (
	Viewer   Role = "viewer"   // read specs, status, events, problems and usage
	Operator Role = "operator" // read logs; scale, restart, suspend, run and roll back; steer units
	Deployer Role = "deployer" // apply and delete; commands, files and forward; secrets, volumes and images
	Admin    Role = "admin"    // everything, in the whole cluster
)

// AllRoles lists the roles from the weakest to the strongest.
var AllRoles = []Role{Viewer, Operator, Deployer, Admin}

// Includes reports whether the role may do all that another may. An unknown role includes none, and none includes it.
func (r Role) Includes(other Role) bool {
	rank := slices.Index(AllRoles, other)
	return rank >= 0 && slices.Index(AllRoles, r) >= rank
}

// NamespaceRole is a role, and where it is held.
type NamespaceRole struct {
	Role Role `json:"role"`
	// Namespace is left out for admin, and only for admin.
	Namespace string `json:"namespace,omitzero" jsonschema:"maxLength=63"`
}

func (r NamespaceRole) String() string {
	if r.Namespace == "" {
		return string(r.Role)
	}
	return string(r.Role) + " in " + r.Namespace
}

// TokenKind is what a token is for.
type TokenKind string

// The kinds of token that can call the API.
const (
	TokenWithRoles    TokenKind = "roles"     // a person's or a program's, which has roles
	TokenForMetrics   TokenKind = "metrics"   // it may only read metrics
	TokenForPrincipal TokenKind = "principal" // it may do what a workload's principal may
)

// Identity says who the caller is, and what it may do.
type Identity struct {
	// Name is the token's.
	Name string    `json:"name"`
	Kind TokenKind `json:"kind"`
	// Roles only add to each other. A role in a namespace ends when that is deleted.
	Roles []NamespaceRole `json:"roles"`
	// Principal is the workload, as NAMESPACE/NAME, for whose principal the token stands.
	Principal string `json:"principal,omitzero"`
	// ExpiresAt is left out for a token that lasts until it is revoked.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Has reports whether the caller has at least a role in a namespace. Only an admin has one in the empty namespace, which is the cluster.
func (i Identity) Has(role Role, namespace string) bool {
	return slices.ContainsFunc(i.Roles, func(held NamespaceRole) bool {
		return held.Role.Includes(role) && (held.Role == Admin || namespace != "" && held.Namespace == namespace)
	})
}

// HasAnywhere reports whether the caller has at least a role in some namespace.
func (i Identity) HasAnywhere(role Role) bool {
	return slices.ContainsFunc(i.Roles, func(held NamespaceRole) bool { return held.Role.Includes(role) })
}

// IsAdmin reports whether the caller may do everything.
func (i Identity) IsAdmin() bool { return i.HasAnywhere(Admin) }

// Require refuses something, given in words, unless the caller has a role in a namespace. It answers alike whether or not that exists.
func (i Identity) Require(role Role, namespace, what string) error {
	switch {
	case i.Has(role, namespace):
		return nil
	case role == Admin || namespace == "":
		return i.refusal(what, "the role admin")
	}
	return i.refusal(what, fmt.Sprintf("the role %s in the namespace %.80q", role, namespace))
}

// RequireAnywhere refuses something unless the caller has a role in some namespace.
func (i Identity) RequireAnywhere(role Role, what string) error {
	if i.HasAnywhere(role) {
		return nil
	}
	return i.refusal(what, fmt.Sprintf("the role %s in a namespace", role))
}

func (i Identity) refusal(what, needed string) error {
	return Errorf(Forbidden, "%s needs %s, and the token %s has %s", what, needed, i.Name, cmp.Or(DescribeRoles(i.Roles), "no role"))
}

// Privilege is a field of a spec that reaches past its namespace.
type Privilege struct {
	Field string `json:"field"`
	// Reason says how it does.
	Reason string `json:"reason"`
}

func (p Privilege) String() string { return p.Field + ": " + p.Reason }

// DescribeRoles gives roles in words, such as "deployer in shop, viewer in games".
func DescribeRoles(roles []NamespaceRole) string {
	words := make([]string, len(roles))
	for i, role := range roles {
		words[i] = role.String()
	}
	return strings.Join(words, ", ")
}

// WhoAmI is open to every token that can call the API.
var WhoAmI = route[None, Identity]("whoAmI", get, "/v1/whoami", 200, "Get the caller's name, roles and expiry.")
