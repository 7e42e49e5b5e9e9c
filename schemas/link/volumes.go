package link

import (
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// VolumeRef names a volume.
type VolumeRef struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// PodVolume is the volume that a pod gets for one of its revision's VolumeNames.
type PodVolume struct {
	VolumeRef
	// Exists means that the volume was created before. If the node cannot find it, it must not make an empty one.
	Exists bool `json:"exists,omitzero"`
	// Shared means that other pods may have it too. SizeMiB then takes the place of the revision's size, and is the same for them all.
	Shared  bool `json:"shared,omitzero"`
	SizeMiB int  `json:"size_mib,omitzero"`
	// Seed is set for another workload's volume, so that it starts the same whichever pod comes first. See spec.Pod.Seed.
	Seed *spec.Container `json:"seed,omitzero"`
	// Image is set for a kept root, and takes the place of its container's image in the revision.
	Image *spec.Resolved `json:"image,omitzero"`
}

// Operation is work on a volume. It is listed until control has recorded its end, and is safe to repeat.
type Operation struct {
	// ID is also the id of the snapshot or the content that it makes.
	ID     string           `json:"id"`
	Action api.VolumeAction `json:"action"`
	Volume VolumeRef        `json:"volume"`
	// Snapshot is the id of the one that it reads or deletes.
	Snapshot string `json:"snapshot,omitzero"`
	// SizeMiB is the size of what an import makes.
	SizeMiB int `json:"size_mib,omitzero"`
	// Source is the id of the volume that a clone copies.
	Source string `json:"source,omitzero"`
	// Group is the same for the clones or moves that are done together, and that all succeed or all fail.
	Group string `json:"group,omitzero"`
	// Image is the digest of the image beneath the kept root that a clone or a move makes.
	Image string `json:"image,omitzero"`
	// Due is unset while a call carries its archive, and while the volume's pod is stopping.
	Due bool `json:"due,omitzero"`
}

// ArchiveCall carries the archive of an export on the output channel, or that of an import on the input channel.
type ArchiveCall struct {
	Operation string `json:"operation"`
}

// Storage is all of a node's volumes, and how its operations are going.
type Storage struct {
	// RoomMiB is what more volumes and snapshots may take of its disk.
	RoomMiB    int               `json:"room_mib"`
	Volumes    []VolumeStatus    `json:"volumes,omitempty"`
	Operations []OperationStatus `json:"operations,omitempty"`
}

// VolumeStatus is a volume that a node has.
type VolumeStatus struct {
	VolumeRef
	SizeMiB int `json:"size_mib"`
	// UsedMiB is 0 where the agent has not seen it mounted.
	UsedMiB int `json:"used_mib,omitzero"`
	// InodesPercent is the share of its inodes that files have taken, rounded up. It is 0 where UsedMiB is.
	InodesPercent int `json:"inodes_percent,omitzero"`
}

// OperationStatus is what an agent reports of an operation.
type OperationStatus struct {
	ID       string `json:"id"`
	Progress string `json:"progress,omitzero"`
	Finished bool   `json:"finished,omitzero"`
	Error    string `json:"error,omitzero"`
	// Snapshot is the id of the one that it made, or that holds what it replaced.
	Snapshot      string `json:"snapshot,omitzero"`
	SnapshotBytes int64  `json:"snapshot_bytes,omitzero"`
	PausedMS      int64  `json:"paused_ms,omitzero"`
}
