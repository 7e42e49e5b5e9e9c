package volumeops

import (
	"fmt"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// ImportBackup is Import for the files of a backup. Image is the one beneath them, if they are a kept root.
func (r Request) ImportBackup(tx *state.Tx, node string, sizeMiB int, backup string, image *spec.Resolved) (Operation, error) {
	o, err := r.Import(tx, node, sizeMiB)
	if err != nil {
		return o, err
	}
	o.Backup, o.Image = backup, image
	tx.UpdateVolume(o.VolumeKey, func(v *record.Volume) { *v.Operation = o.Operation })
	tx.RecordOperation(o.VolumeKey, o.Operation.Operation)
	return o, nil
}

func whyPending(v *state.Volume) string {
	if v.Operation != nil || v.Pending.Obstacle == "" {
		return "it is being restored from the backup " + v.Pending.Backup
	}
	return fmt.Sprintf("it waits to be restored from the backup %s: %s", v.Pending.Backup, v.Pending.Obstacle)
}
