// Package unit holds the shapes of the unit contract: what a process finds in /zaroz.
package unit

// Version is the contract's major.
const Version = 1

// Dir is where a pod finds the contract.
const Dir = "/zaroz"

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
	PrivateName       string            `json:"private_name"`
	ProjectID         string            `json:"project_id"`
	Region            string            `json:"region"`
	ServiceInstanceID string            `json:"service_instance_id"`
	Labels            map[string]string `json:"labels"`
}

// State is state.json.
type State struct {
	Draining bool   `json:"draining"`
	Reason   string `json:"reason,omitzero"`
}

// Signal is something that a process says of itself.
type Signal string

// Ready says that start-up is done.
const Ready Signal = "ready"

// Signals lists those that the agent serves.
var Signals = []Signal{Ready}

// SignalResponse answers a signal on the socket, once the signal is journalled.
type SignalResponse struct {
	Signal Signal `json:"signal"`
	// Ready is whether the unit is ready now: the signal counts together with its probes.
	Ready bool  `json:"ready"`
	State State `json:"state"`
}
