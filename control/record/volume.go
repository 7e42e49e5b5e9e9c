package record

import (
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Volume is a disk on one node, of one unit or shared. Only an operation removes one that holds data.
type Volume struct {
	link.VolumeRef `json:"ref"`
	// WorkloadID and UnitID are its owners, which may be gone. A shared volume has no unit, and nor have those of runs.
	WorkloadID string    `json:"workload_id,omitzero"`
	UnitID     string    `json:"unit_id,omitzero"`
	Node       string    `json:"node"`
	CreatedAt  time.Time `json:"created_at"`
	// Keyed means that a caller made its unit, so that no scaling up brings that back.
	Keyed bool `json:"keyed,omitzero"`
	// SizeMiB is as its node has reported, and 0 until that has made it.
	SizeMiB int `json:"size_mib"`
	UsedMiB int `json:"used_mib,omitzero"`
	// InodesPercent is the share of its inodes that files have taken.
	InodesPercent int `json:"inodes_percent,omitzero"`
	// RequestedMiB is the size that its live pods ask for.
	RequestedMiB int `json:"claimed_mib,omitzero"`
	// Image is the one beneath a kept root. Its first pod settles that.
	Image *spec.Resolved `json:"image,omitzero"`
	// Discarded means that it is deleted as soon as no pod and no operation has it.
	Discarded bool `json:"discarded,omitzero"`
	// Missing means that its node was forgotten, or no longer has it.
	Missing bool `json:"missing,omitzero"`
	// Pending is set for one that is missing since the whole cluster was restored.
	Pending   PendingRestore `json:"pending,omitzero"`
	Snapshots []api.Snapshot `json:"snapshots,omitempty"`
	Operation *Operation     `json:"operation,omitzero"`
}

// PendingRestore is the backup from which control restores a volume once a node can take it, and why it has not yet.
type PendingRestore struct {
	Backup   string `json:"backup"`
	Obstacle string `json:"obstacle,omitzero"`
}

// Clone copies the volume with its operation, so that the copy can be changed.
func (v *Volume) Clone() *Volume {
	c := *v
	c.Operation, c.Snapshots = clone(v.Operation), slices.Clip(v.Snapshots)
	return &c
}

// Parts splits the volume's name. A shared one has no key. The last is its name in a spec, which no spec has once it is set aside.
func (v *Volume) Parts() (workload, key, inSpec string) {
	workload, rest, _ := strings.Cut(v.Name, ".")
	if v.Shared() {
		return workload, "", rest
	}
	key, inSpec, _ = strings.Cut(rest, ".")
	return workload, key, inSpec
}

// Shared reports whether the volume is for all the units that mount it. One that is set aside is not.
func (v *Volume) Shared() bool { return strings.Count(v.Name, ".") == 1 }

// ReservedMiB is the size that the volume has, or that its pods are about to give it.
func (v *Volume) ReservedMiB() int { return max(v.SizeMiB, v.RequestedMiB) }

// SetAside reports whether the volume is kept only for its data.
func (v *Volume) SetAside() bool { return strings.HasSuffix(v.Name, "."+v.ID) }

// Snapshot finds a snapshot by its name.
func (v *Volume) Snapshot(name string) (api.Snapshot, error) {
	if i := slices.IndexFunc(v.Snapshots, func(s api.Snapshot) bool { return s.Name == name }); i >= 0 {
		return v.Snapshots[i], nil
	}
	return api.Snapshot{}, api.Errorf(api.NotFound, "the volume %s has no snapshot %.80q; `zero volume list %[1]s` shows those it has",
		v.Name, name)
}

// VolumePrefix starts the names of the volumes that a workload keeps under a key.
func VolumePrefix(workload, key string) string { return workload + "." + key + "." }

// Operation is the one piece of work that a volume has under way.
type Operation struct {
	api.Operation `json:"record"`
	// Order is what its node is told. For an import on another node, that names a new volume.
	Order link.Operation `json:"order"`
	// Streaming means that a request is carrying its archive, so that it ends with that request.
	Streaming bool `json:"carrying,omitzero"`
	// Image is the one beneath the kept root that it restores from a backup.
	Image *spec.Resolved `json:"image,omitzero"`
	// CaughtUp means that a move has only the last changes left to copy, for which the volume's pods stop.
	CaughtUp bool `json:"caught_up,omitzero"`
}

// Replaces reports whether the operation is about to replace or remove the volume's content, so that no pod may have it.
func (o *Operation) Replaces() bool {
	if o != nil && (o.Action == api.ActionClone || o.CaughtUp) {
		return true
	}
	return o != nil && !o.Streaming && (o.Action == api.ActionRestore || o.Action == api.ActionImport || o.Action == api.ActionDelete)
}
