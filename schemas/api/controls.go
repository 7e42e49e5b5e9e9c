package api

import (
	"time"
)

// The routes of control's own processes and store.
var (
	ListControls = route[None, Controls]("listControls", get, "/v1/controls", 200, "List control's processes.")
	CreateBackup = route[None, Archive]("createBackup", post, "/v1/backups", 200,
		"Copy the store and the pushed images, as they are at one instant.")
	GetRestore = route[None, RestoreReview]("getRestore", get, "/v1/restore", 200,
		"Show what confirming a restored store would change.")
	ConfirmRestore = route[RestoreConfirmation, RestoreReview]("confirmRestore", post, "/v1/restore/confirm", 200,
		"Let control act on a restored store.")
)

// Controls lists control's processes, the active one first.
type Controls struct {
	// Epoch rises each time that one becomes active.
	Epoch    int64     `json:"epoch"`
	Controls []Control `json:"controls"`
}

// Control is one control process.
type Control struct {
	URL string `json:"url"`
	// State is active, standby or away.
	State  string    `json:"state"`
	SeenAt time.Time `json:"seen_at"`
}

// RestoreReview is what nodes hold that a restored store does not know.
type RestoreReview struct {
	// Held means that control tells nodes nothing until the restore is confirmed. Without it the rest is empty.
	Held bool `json:"held"`
	// Reason says why control takes its store for an old one.
	Reason string `json:"reason,omitzero"`
	// Witnesses are the nodes on whose word alone it does. Forgetting them all ends the wait, and nothing is lost.
	Witnesses []string `json:"witnesses,omitempty"`
	// AsOf is the time of the store's contents.
	AsOf time.Time `json:"as_of,omitzero"`
	// Stops are the pods that run and that the store does not want. Confirming stops them.
	Stops []RestoredPod `json:"stops"`
	// Gone are the pods that the store has and their nodes no longer run. Confirming replaces them, but runs no job again.
	Gone []RestoredPod `json:"gone"`
	// Volumes are those, as NAMESPACE/NAME, that nodes have and the store lacks. Confirming keeps them, set aside.
	Volumes []string `json:"volumes"`
	// Silent are the nodes that have yet to say what they run.
	Silent []string `json:"silent"`
	// Readmitted are the nodes that joined after AsOf.
	Readmitted []string `json:"readmitted"`
	// Digest stands for Stops, Silent and Readmitted.
	Digest string `json:"digest,omitzero"`
}

// RestoredPod is a pod on which a node and the store disagree.
type RestoredPod struct {
	// Unit is NAMESPACE/WORKLOAD/KEY.
	Unit     string `json:"unit"`
	Node     string `json:"node"`
	Pod      string `json:"pod"`
	Revision int    `json:"revision"`
	// Protected means that it is allocated or busy.
	Protected bool `json:"protected,omitzero"`
}

// RestoreConfirmation accepts what a RestoreReview showed.
type RestoreConfirmation struct {
	// Digest is the review's. If other pods would be stopped by now, the answer is 409.
	Digest string `json:"digest"`
}
