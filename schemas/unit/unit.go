// Package unit holds the shapes of the unit contract, and the schemas that they are held to.
// The schemas are written by hand, and within a major they only grow.
package unit

import (
	"cmp"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Version is the contract's newest major.
const Version = 1

// Dir is where a pod finds the contract.
const Dir = "/zaroz"

// Region is that of a node with these labels.
func Region(nodeLabels map[string]string) string { return cmp.Or(nodeLabels["region"], "local") }

// Contract is contract.json.
type Contract struct {
	Version      int    `json:"version"`
	AgentVersion string `json:"agent_version"`
}

// Identity is unit.json.
type Identity struct {
	ID                string            `json:"id"`
	Key               string            `json:"key"`
	Workload          string            `json:"workload"`
	Namespace         string            `json:"namespace"`
	PrivateName       string            `json:"private_name"`
	ProjectID         string            `json:"project_id"`
	Region            string            `json:"region"`
	ServiceInstanceID string            `json:"service_instance_id"`
	Labels            map[string]string `json:"labels"`
	Ports             []Port            `json:"ports"`
	// Annotations are those that the pod has published.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Port is where one of a pod's listens is reached.
type Port struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Host     string `json:"host"`
	Port     int    `json:"port"`
	// Public means that Host is the node's address, and not the pod's.
	Public bool `json:"public,omitzero"`
}

// Allocation is a caller's claim on a unit, as allocation.json has it.
type Allocation struct {
	ID          string    `json:"id"`
	AllocatedAt time.Time `json:"allocated_at"`
	// Generation counts the unit's allocations.
	Generation int `json:"generation"`
	// Self means that the unit's own process asked for it.
	Self bool `json:"self,omitzero"`
}

// State is state.json.
type State struct {
	Draining bool   `json:"draining"`
	Reason   string `json:"reason,omitzero"`
	// Deadline is when the stop signal comes even if the unit is still busy or allocated.
	Deadline time.Time `json:"deadline,omitzero"`
}

// Files is what a pod's files say.
type Files struct {
	Contract   Contract       `json:"contract"`
	Unit       Identity       `json:"unit"`
	UserData   jsontext.Value `json:"user_data"`
	Allocation *Allocation    `json:"allocation"`
	State      State          `json:"state"`
	// Counters is nil unless the pod's policy has a counter or a list.
	Counters *CountersFile `json:"counters,omitzero"`
}

// Signal is something that a process says of itself.
type Signal string

// The signals.
const (
	Ready     Signal = "ready"
	Accepting Signal = "accepting"
	Idle      Signal = "idle"
	Release   Signal = "release"
	Busy      Signal = "busy"
	Shutdown  Signal = "shutdown"

	SetLabels   Signal = "labels"
	SetCounters Signal = "counters"
	Allocate    Signal = "allocate"
	Reserve     Signal = "reserve"
	Health      Signal = "health"
)

// MaxReserveSeconds is the longest reservation that has an end.
const MaxReserveSeconds = 365 * 24 * 60 * 60

// HealthCheck says how often a pod must send the health signal.
type HealthCheck struct {
	PeriodSeconds    int `json:"period_seconds"`
	FailureThreshold int `json:"failure_threshold"`
	StartSeconds     int `json:"start_seconds"`
}

// Signals lists them all, in the order in which they count where theirs is unknown: busy wins.
var Signals = []Signal{SetLabels, SetCounters, Health, Ready, Accepting, Idle, Release, Reserve, Allocate, Busy, Shutdown}

// SignalRequest is a signal with its argument.
type SignalRequest struct {
	Signal Signal `json:"-"`
	// Accepting goes with the signal of that name, and Generation with release and reserve.
	Accepting  bool `json:"accepting"`
	Generation int  `json:"generation,omitzero"`
	// IfEmpty, with release, names a counter or list that must be empty, so that a caller who has just joined is not dropped.
	IfEmpty string `json:"if_empty,omitzero"`
	// KeepCounts, with release, leaves what callers have taken in the counters and lists.
	KeepCounts bool `json:"keep_counts,omitzero"`
	// Seconds goes with reserve.
	Seconds int `json:"seconds,omitzero"`
	// Labels and Counters go with the signals of those names.
	Labels   LabelsChange   `json:"-"`
	Counters CountersChange `json:"-"`
}

// SignalResponse is the unit as it stands, once a signal is journalled or at GET /state.
type SignalResponse struct {
	Signal Signal `json:"signal,omitzero"`
	// Version changes with the rest. Pass it as after to wait for that.
	Version int64 `json:"version"`
	// Ready is whether the unit is ready now: the signal counts together with its probes.
	Ready     bool `json:"ready"`
	Accepting bool `json:"accepting"`
	Busy      bool `json:"busy"`
	// Allocating lasts from the allocate signal until its allocation arrives.
	Allocating bool `json:"allocating,omitzero"`
	// Health is nil unless the pod must send that signal.
	Health *HealthCheck `json:"health,omitzero"`
	Files
}
