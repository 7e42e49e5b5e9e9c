package wording

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/zero/zero/schemas/api"
)

// VolumeNote says what is being done to a volume, or else why it cannot be used or who else mounts it.
func VolumeNote(v api.Volume) string {
	if o := v.Operation; o != nil {
		return string(o.Action) + ": " + o.Progress
	}
	return cmp.Or(v.Reason, Prefixed("also mounted by ", strings.Join(v.MountedBy, ", ")), Prefixed("a root over ", v.Image))
}

// OperationState is running, failed or succeeded.
func OperationState(o api.Operation) string {
	switch {
	case !o.Finished():
		return "running"
	case o.Error != "":
		return "failed"
	}
	return "succeeded"
}

// OperationNote says how far an operation is, why it failed, or what it has done.
func OperationNote(o api.Operation) string {
	if !o.Finished() {
		return o.Progress
	}
	return cmp.Or(o.Error, describeOperation(o))
}

// describeOperation says what an operation has done.
func describeOperation(o api.Operation) string {
	done := map[api.VolumeAction]string{
		api.ActionCreate:         fmt.Sprintf("made on %s with %s", o.Node, Mebibytes(o.SizeMiB)),
		api.ActionGrow:           "grown to " + Mebibytes(o.SizeMiB),
		api.ActionAdopt:          "adopted",
		api.ActionSnapshot:       fmt.Sprintf("took the snapshot %s; writes waited %d ms", o.Snapshot, o.PausedMS),
		api.ActionRestore:        "restored from " + o.Snapshot,
		api.ActionExport:         "exported" + Prefixed(" from ", o.Snapshot),
		api.ActionImport:         fmt.Sprintf("imported on %s with %s", o.Node, Mebibytes(o.SizeMiB)),
		api.ActionClone:          fmt.Sprintf("cloned from %s%s; writes waited %d ms", o.From, Prefixed(" as of ", o.Snapshot), o.PausedMS),
		api.ActionMove:           fmt.Sprintf("moved from %s to %s, the last %d KiB with no pod running", o.From, o.Node, o.FinalBytes>>10),
		api.ActionDelete:         "deleted",
		api.ActionDeleteSnapshot: "deleted the snapshot " + o.Snapshot,
	}[o.Action]
	done += Prefixed(" from the backup ", o.Backup)
	return Joined("; ", cmp.Or(done, "done"),
		Prefixed("what it held is kept as the snapshot ", o.KeptSnapshot), Prefixed("what it held is kept as the volume ", o.KeptVolume))
}
