package link

// LeavePath lets a node that is being uninstalled drain itself. A POST answers with a Leaving, and is
// repeated to follow the drain. A DELETE, when it is installed again, undoes a drain that began so.
const LeavePath = "/link/v1/leave"

// Leaving is how far a node's drain has come.
type Leaving struct {
	// Pods counts those that are worth waiting for. With no other node to go to, these are only the ones that are protected or stopping.
	Pods int `json:"pods"`
	// Reason says what the drain waits for.
	Reason string `json:"reason,omitzero"`
}
