package spec

import (
	"slices"

	"github.com/zero/zero/schemas/unit"
)

// Pool keeps units ready for callers to allocate.
type Pool struct {
	// Ready is how many units are kept that are neither allocated nor busy. The other fields can only raise that.
	Ready int `json:"ready" jsonschema:"maximum=100000"`
	// ReadyPercent keeps this many ready for each 100 that are allocated or busy, rounded up.
	ReadyPercent int `json:"ready_percent,omitzero" jsonschema:"maximum=10000"`
	// Room keeps enough ready that callers can take this much from a counter or list.
	Room *Room `json:"room,omitzero"`
	// Min is how many units the pool has at least, in use or not. Default: 0.
	Min int `json:"min,omitzero" jsonschema:"minimum=0,maximum=100000"`
	// Max is how many units the pool may have in all, besides a rollout's surge.
	Max int `json:"max" jsonschema:"minimum=1,maximum=100000"`
}

// IdleWhen says what starts a unit's idle clock.
type IdleWhen string

// The sources of idleness.
const (
	IdleOnSignal   IdleWhen = "signal"
	IdleWhenUnused IdleWhen = "unused"
)

// Webhook is where a workload's events are delivered.
type Webhook struct {
	// URL is http or https. Its address must be public, unless control's operator has allowed it.
	URL string `json:"url" jsonschema:"maxLength=2048"`
	// Secret names the secret whose current version signs each delivery.
	Secret string `json:"secret" jsonschema:"minLength=1,maxLength=253"`
}

// Principal is a workload's own identity at the API.
type Principal struct {
	// Workloads names those of its namespace whose units it may manage.
	Workloads []string `json:"workloads" jsonschema:"minItems=1,maxItems=64,uniqueItems=true"`
	// Allow adds to what it may do with those workloads. Default: nothing.
	Allow []Access `json:"allow,omitempty" jsonschema:"uniqueItems=true"`
}

// Access is something that a principal may do besides managing units.
type Access string

// What a principal can be allowed.
const (
	AllowLogs    Access = "logs"    // read their logs
	AllowExec    Access = "exec"    // run commands in their containers
	AllowFiles   Access = "files"   // read, write and remove their containers' files
	AllowForward Access = "forward" // connect to their pods' ports
	AllowVolumes Access = "volumes" // list, snapshot, restore, export, import and delete their volumes
)

// Allows reports whether the principal may do something.
func (p *Principal) Allows(allow Access) bool { return slices.Contains(p.Allow, allow) }

// ContractMajor is the major of the unit contract that the pod is served, or 0 if it has no /zaroz.
func (p *Pod) ContractMajor() int {
	switch {
	case p.Policy != nil:
		return p.Policy.ContractVersion
	case p.Principal != nil:
		return unit.Majors[0] // nothing chose one, so a newer major must not change what the pod sees
	}
	return 0
}

// Size is how many units a service's planned settings start with: its replicas, its pool's ready ones, or autoscale's fewest
// while it is awake.
func (s *Settings) Size() int {
	if s.Autoscale != nil {
		return max(s.Autoscale.Min, 1)
	}
	if s.Pool != nil {
		return max(s.Pool.Ready, s.Pool.Min)
	}
	return *s.Replicas
}
