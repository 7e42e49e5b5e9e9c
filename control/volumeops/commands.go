package volumeops

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// maxSnapshots bounds those that can be asked for. What a restore replaces is kept whatever their number.
const maxSnapshots = 256

// Request names a volume, and the token that asks for work on it.
type Request struct{ Namespace, Name, By string }

// begin starts an operation on the node that has the volume, if a function that may add to it agrees.
func (r Request) begin(tx *state.Tx, action api.VolumeAction, prepare func(*state.Volume, *record.Operation) error) (Operation, error) {
	v, err := tx.Volume(r.Namespace, r.Name)
	if err != nil {
		return Operation{}, err
	}
	if err := checkIdle(v); err != nil {
		return Operation{}, err
	}
	// No node need confirm that what is lost is gone.
	gone := v.Missing && action == api.ActionDelete
	if err := checkPresent(tx.View, v); err != nil && !gone {
		return Operation{}, err
	}
	o := record.Operation{Operation: api.Operation{Action: action, By: r.By, Node: v.Node}}
	if err := prepare(v, &o); err != nil {
		return Operation{}, err
	}
	if err := tx.CheckDiskCap(v.Namespace, state.CopyMiB(v, o.Operation)); err != nil {
		return Operation{}, err
	}
	started := start(tx, v, o)
	if gone && started.Order.Due && checkConnected(tx.View, v.Node) != nil {
		return Finish(tx, state.Volumes.Get(tx, v.Key()), link.OperationStatus{}), nil
	}
	return started, nil
}

// Snapshot takes one under a name, or under one of its own if that is empty.
func (r Request) Snapshot(tx *state.Tx, name string) (Operation, error) {
	if err := spec.CheckName(name); err != nil && name != "" {
		return Operation{}, api.InvalidField("name", "name", err.Error())
	}
	if strings.HasPrefix(name, KeptPrefix+string(api.ActionRestore)) || strings.HasPrefix(name, KeptPrefix+string(api.ActionImport)) {
		return Operation{}, api.InvalidField("name", "reserved", "such names are for what a restore or an import replaces; choose another")
	}
	return r.begin(tx, api.ActionSnapshot, func(v *state.Volume, o *record.Operation) error {
		o.Snapshot = cmp.Or(name, "snapshot-"+strconv.Itoa(tx.NextOperation(v.Key())))
		if _, err := v.Snapshot(o.Snapshot); err == nil {
			return api.Errorf(api.Conflict, "the volume %s has a snapshot %s already; choose another name", v.Name, o.Snapshot)
		}
		if len(v.Snapshots) >= maxSnapshots {
			return api.Errorf(api.Conflict,
				"the volume %s has %d snapshots, which is the limit; remove one with `zero volume delete %[1]s --snapshot NAME`",
				v.Name, len(v.Snapshots))
		}
		return nil
	})
}

// DeleteSnapshot removes one.
func (r Request) DeleteSnapshot(tx *state.Tx, name string) (Operation, error) {
	return r.begin(tx, api.ActionDeleteSnapshot, func(v *state.Volume, o *record.Operation) error { return pickSnapshot(v, o, name) })
}

// Restore puts a snapshot in place of the volume's content.
func (r Request) Restore(tx *state.Tx, snapshot string) (Operation, error) {
	return r.begin(tx, api.ActionRestore, func(v *state.Volume, o *record.Operation) error {
		if err := pickSnapshot(v, o, snapshot); err != nil {
			return err
		}
		return checkRoom(tx.View, v.Node, v.SizeMiB) // the node would refuse too, but only once the unit had stopped
	})
}

// Delete removes a volume that no pod has, with its snapshots.
func (r Request) Delete(tx *state.Tx) (Operation, error) {
	return r.begin(tx, api.ActionDelete, func(v *state.Volume, _ *record.Operation) error {
		if v.Missing {
			return nil
		}
		if why := (sharing.Specs{View: tx.View, Namespace: v.Namespace}).InUse(v.Name); why != "" {
			return api.Errorf(api.Conflict, "%s", why)
		}
		if u := tx.UnitMounting(v); u != nil {
			return api.Errorf(api.Conflict,
				"the unit %s of %s has the volume %s; stop it first, with `zero unit stop %[2]s %[1]s`, or delete the workload",
				u.Key, u.Workload.Name, v.Name)
		}
		return nil
	})
}

func pickSnapshot(v *state.Volume, o *record.Operation, name string) error {
	snapshot, err := v.Snapshot(name)
	o.Snapshot, o.Order.Snapshot = name, snapshot.ID
	return err
}

func checkIdle(v *state.Volume) error {
	if o := v.Operation; o != nil {
		return api.Errorf(api.Conflict,
			"the volume %s is busy with operation %d (%s); `zero volume history %[1]s` shows how far that has come",
			v.Name, o.Number, o.Action)
	}
	return nil
}

func checkConnected(view state.View, node string) error {
	if n := state.Nodes.Get(view, node); n == nil || !n.Connected() {
		return api.Errorf(api.Unavailable, "the node %s is not connected; check that its agent runs and can reach control", node)
	}
	return nil
}

// checkPresent refuses work on a volume that no connected node has.
func checkPresent(view state.View, v *state.Volume) error {
	switch {
	case v.Missing:
		return api.Errorf(api.Conflict, "the volume %s is lost: %s", v.Name, WhyMissing(view, v))
	case v.SizeMiB == 0:
		return api.Errorf(api.Conflict, "the volume %s has not been made yet; wait for its unit to start", v.Name)
	}
	return checkConnected(view, v.Node)
}

func checkRoom(view state.View, node string, sizeMiB int) error {
	if room := view.VolumeRoomMiB(state.Nodes.Get(view, node)); room < sizeMiB {
		return api.Errorf(api.Conflict,
			"this needs %d MiB of disk, and the node %s has %d MiB to spare; delete a snapshot or a volume, or free space there",
			sizeMiB, node, room)
	}
	return nil
}
