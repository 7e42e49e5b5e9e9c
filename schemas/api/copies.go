package api

var deleteVolumes = Parameter{"delete_volumes", "If true, delete the volumes of a keyed unit too, with their snapshots."}

// The routes that copy, move and reset volumes.
var (
	CloneVolume = route[Clone, Operation]("cloneVolume", post, volumePath+"/clone", 202,
		"Copy a volume to a new one on its node. The operation is the new volume's.")
	MoveVolume = route[Move, StartedMove]("moveVolume", post, volumePath+"/move", 202,
		"Move a volume to another node, with all those that must be on one node with it.")
	CancelMove = route[None, None]("cancelMove", del, volumePath+"/move", 204, "End a move that is still copying.")
	ResetUnit  = route[UnitReset, Unit]("resetUnit", post, unitPath+"/reset", 200,
		"Delete a unit's kept roots, so that its next pod starts from the workload's current images.")
)

// Clone asks for a copy of a volume.
type Clone struct {
	// Name is the new volume's, as WORKLOAD.KEY.VOLUME or WORKLOAD.VOLUME.
	Name string `json:"name" jsonschema:"maxLength=200"`
	// Snapshot names the one to copy. Default: the volume as it is now.
	Snapshot string `json:"snapshot,omitzero" jsonschema:"maxLength=63"`
}

// Move asks for a volume to be moved.
type Move struct {
	// Node is where it goes. Default: the one with the most free disk among those that can run its pods.
	Node string `json:"node,omitzero" jsonschema:"maxLength=63"`
}

// StartedMove is a move that is under way.
type StartedMove struct {
	// Operation is that of the volume that was named. Those of the others end with it, and in the same way.
	Operation Operation `json:"operation"`
	// Volumes names all that move.
	Volumes []string `json:"volumes"`
}

// UnitReset resets a unit.
type UnitReset struct {
	// DrainTimeoutSeconds shortens the wait for a unit that is busy or allocated.
	DrainTimeoutSeconds *int `json:"drain_timeout_seconds,omitzero" jsonschema:"maximum=31536000"`
}
