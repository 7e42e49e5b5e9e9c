package api

import (
	"time"
)

// Volume is a disk on one node, of one unit or shared.
type Volume struct {
	ID string `json:"id"`
	// Name is WORKLOAD.KEY.VOLUME, or WORKLOAD.VOLUME if it is shared. One that is set aside has its id as a further part, and is unused.
	Name  string      `json:"name"`
	State VolumeState `json:"state"`
	// Shared means that all its workload's units have it.
	Shared bool `json:"shared,omitzero"`
	// MountedBy lists the other workloads whose specs mount it.
	MountedBy []string `json:"mounted_by,omitempty"`
	// Image is the one beneath a kept root, as NAME@DIGEST.
	Image string `json:"image,omitzero"`
	// Reason gives the cause and the next step when no unit can use it.
	Reason string `json:"reason,omitzero"`
	Node   string `json:"node"`
	// SizeMiB is what its node has reserved for it.
	SizeMiB int `json:"size_mib"`
	// UsedMiB is a minute old at most. It counts the filesystem's own tables.
	UsedMiB   int       `json:"used_mib"`
	CreatedAt time.Time `json:"created_at"`
	// Snapshots are oldest first.
	Snapshots []Snapshot `json:"snapshots"`
	// Operation is the one under way.
	Operation *Operation `json:"operation,omitzero"`
}

// VolumeState is where a volume stands.
type VolumeState string

// The states of a volume.
const (
	VolumeCreating VolumeState = "creating"
	VolumeInUse    VolumeState = "in_use"   // a pod has it
	VolumeUnused   VolumeState = "unused"   // it is its workload's, and no pod has it now
	VolumeOrphaned VolumeState = "orphaned" // its workload, or its keyed unit, was deleted
	VolumeLost     VolumeState = "lost"     // its node is silent or forgotten, or does not have it
)

// Volumes lists a namespace's volumes by name.
type Volumes struct {
	Volumes []Volume `json:"volumes"`
	Page
}

// Snapshot is a volume's content at one instant, kept on the volume's node.
type Snapshot struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	CreatedBy string    `json:"created_by"`
	// SizeBytes is what it takes of the node's disk.
	SizeBytes int64 `json:"size_bytes"`
}

// NewSnapshot asks for a snapshot.
type NewSnapshot struct {
	// Name is a DNS label. Default: snapshot-N, with the operation's number.
	Name string `json:"name,omitzero"`
}

// Restore asks for a volume's content to be replaced with a snapshot's.
type Restore struct {
	Snapshot string `json:"snapshot"`
	// Confirm must be the volume's name.
	Confirm string `json:"confirm,omitzero"`
}

// Operation is something that was done to a volume, or is being done.
type Operation struct {
	// Number rises by one for each operation on volumes of this name.
	Number int          `json:"number"`
	Action VolumeAction `json:"action"`
	// By is the name of the token that asked for it. What follows from a spec has none.
	By        string    `json:"by,omitzero"`
	StartedAt time.Time `json:"started_at"`
	// FinishedAt is set once it is over.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Error says why it failed.
	Error string `json:"error,omitzero"`
	// Node is where it is done.
	Node string `json:"node"`
	// Snapshot is the one that it makes, reads or deletes.
	Snapshot string `json:"snapshot,omitzero"`
	// From is the volume that a clone copies, or the node that a move leaves.
	From string `json:"from,omitzero"`
	// SizeMiB is the size that a create, grow or import gives the volume.
	SizeMiB int `json:"size_mib,omitzero"`
	// Backup is the one from which an import takes its files.
	Backup string `json:"backup,omitzero"`
	// KeptSnapshot holds what a restore or an import replaced.
	KeptSnapshot string `json:"kept_snapshot,omitzero"`
	// KeptVolume holds what an import on another node replaced.
	KeptVolume string `json:"kept_volume,omitzero"`
	// PausedMS is how long the pod's writes waited for a snapshot.
	PausedMS int64 `json:"paused_ms,omitzero"`
	// FinalBytes is how much a move sent once its pods had stopped.
	FinalBytes int64 `json:"final_bytes,omitzero"`
	// Progress says in words how far an unfinished one has come.
	Progress string `json:"progress,omitzero"`
}

// Finished reports whether the operation is over.
func (o Operation) Finished() bool { return !o.FinishedAt.IsZero() }

// VolumeAction is a kind of operation.
type VolumeAction string

// The kinds of operation.
const (
	ActionCreate         VolumeAction = "create"
	ActionGrow           VolumeAction = "grow"
	ActionAdopt          VolumeAction = "adopt"
	ActionSnapshot       VolumeAction = "snapshot"
	ActionRestore        VolumeAction = "restore"
	ActionExport         VolumeAction = "export"
	ActionImport         VolumeAction = "import"
	ActionClone          VolumeAction = "clone"
	ActionMove           VolumeAction = "move"
	ActionDelete         VolumeAction = "delete"
	ActionDeleteSnapshot VolumeAction = "delete_snapshot"
)

// History lists the operations on volumes of one name, oldest first.
type History struct {
	Operations []Operation `json:"operations"`
	Page
}

const volumePath = namespacePath + "/volumes/{name}"

var confirm = Parameter{"confirm", "The volume's name, again. Without it nothing is changed."}

// The routes of volumes. Those that answer with an unfinished operation go on without the caller.
var (
	ListVolumes  = route[None, Volumes]("listVolumes", get, namespacePath+"/volumes", 200, "List volumes.", paged()...)
	GetVolume    = route[None, Volume]("getVolume", get, volumePath, 200, "Get a volume with its snapshots.")
	DeleteVolume = route[None, Operation]("deleteVolume", del, volumePath, 202, "Delete a volume that no pod has, with its snapshots.",
		confirm)
	SnapshotVolume = route[NewSnapshot, Operation]("snapshotVolume", post, volumePath+"/snapshots", 202, "Take a snapshot.")
	DeleteSnapshot = route[None, Operation]("deleteSnapshot", del, volumePath+"/snapshots/{snapshot}", 202, "Delete a snapshot.", confirm)
	RestoreVolume  = route[Restore, Operation]("restoreVolume", post, volumePath+"/restore", 202,
		"Replace a volume's content with a snapshot's.")
	ExportVolume = route[None, Archive]("exportVolume", post, volumePath+"/export", 200,
		"Read a volume's files, as they were at one instant.",
		Parameter{"snapshot", "Read this snapshot's files."})
	ImportVolume = route[Archive, Operation]("importVolume", post, volumePath+"/import", 202,
		"Make a volume of an archive's files, or replace its content with them.", confirm,
		Parameter{"node", "The node that is to hold it. Default: the one that does, or the only one."},
		Parameter{"size_mib", "Its size. Default: its present size, or the one in its workload's spec."})
	ListOperations = route[None, History]("listOperations", get, volumePath+"/operations", 200,
		"List what was done to a volume, even a deleted one.", paged()...)
	GetOperation = route[None, Operation]("getOperation", get, volumePath+"/operations/{number}", 200, "Get an operation.",
		Parameter{"wait", "If true, wait until it has finished, for a second at most."})
)
