package server

import (
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// maxSnapshots bounds those that can be asked for. What a restore replaces is kept whatever their number.
const maxSnapshots = 256

func (c call) volume(cluster *state.State) (*state.Volume, error) {
	return cluster.Volume(c.PathValue("namespace"), c.PathValue("name"))
}

// confirmed refuses a change that could lose data, unless the caller has named the volume a second time.
func (c call) confirmed(typed string) error {
	if typed != c.PathValue("name") {
		return invalidField("confirm", "confirm", "must be the volume's name, so nothing was changed")
	}
	return nil
}

func (s *Server) listVolumes(c call, _ api.None) (api.Volumes, error) {
	return readNamespace(s, c, func(cluster *state.State, n *state.Namespace) api.Volumes {
		return api.Volumes{Volumes: byName(n.Volumes, func(v *state.Volume) api.Volume { return status.Volume(cluster, v) })}
	})
}

func (s *Server) getVolume(c call, _ api.None) (api.Volume, error) {
	return read(s, func(cluster *state.State) (api.Volume, error) {
		v, err := c.volume(cluster)
		if err != nil {
			return api.Volume{}, err
		}
		return status.Volume(cluster, v), nil
	})
}

func checkIdle(v *state.Volume) error {
	if o := v.Operation; o != nil {
		return api.Errorf(api.Conflict,
			"the volume %s is busy with operation %d (%s); `zero volume history %[1]s` shows how far that has come",
			v.Name, o.Number, o.Action)
	}
	return nil
}

func checkConnected(cluster *state.State, node string) error {
	if n := cluster.Nodes[node]; n == nil || !n.Connected {
		return api.Errorf(api.Unavailable, "the node %s is not connected; check that its agent runs and can reach control", node)
	}
	return nil
}

// checkPresent refuses work on a volume that no connected node has.
func checkPresent(cluster *state.State, v *state.Volume) error {
	switch {
	case v.Missing:
		return api.Errorf(api.Conflict, "the volume %s is lost: %s", v.Name, reconcile.WhyMissing(cluster, v))
	case v.SizeMiB == 0:
		return api.Errorf(api.Conflict, "the volume %s has not been made yet; wait for its unit to start", v.Name)
	}
	return checkConnected(cluster, v.Node)
}

// operate starts an operation on the node that has the volume, if a function that may add to it agrees.
func (s *Server) operate(c call, o *state.Operation, prepare func(*state.State, *state.Volume) error) (api.Operation, error) {
	return write(s, c, func(cluster *state.State, at state.Moment) (none api.Operation, _ error) {
		v, err := c.volume(cluster)
		if err != nil {
			return none, err
		}
		if err := checkIdle(v); err != nil {
			return none, err
		}
		// No node need confirm that what is lost is gone.
		gone := v.Missing && o.Action == api.ActionDelete
		if err := checkPresent(cluster, v); err != nil && !gone {
			return none, err
		}
		if err := prepare(cluster, v); err != nil {
			return none, err
		}
		o.By, o.Node = c.token.Name, v.Node
		cluster.StartOperation(v, o, at)
		if gone && o.Order.Due && checkConnected(cluster, v.Node) != nil {
			cluster.FinishOperation(v, link.OperationStatus{}, at.Now)
		}
		return status.Operation(cluster, o), nil
	})
}

func newOperation(action api.VolumeAction, snapshot string) *state.Operation {
	return &state.Operation{Operation: api.Operation{Action: action, Snapshot: snapshot}}
}

// pickSnapshot finds the snapshot that an operation names.
func pickSnapshot(v *state.Volume, o *state.Operation) error {
	snapshot, err := v.Snapshot(o.Snapshot)
	o.Order.Snapshot = snapshot.ID
	return err
}

func (s *Server) snapshotVolume(c call, in api.NewSnapshot) (api.Operation, error) {
	if err := spec.CheckName(in.Name); err != nil && in.Name != "" {
		return api.Operation{}, invalidField("name", "name", err.Error())
	}
	if strings.HasPrefix(in.Name, state.KeptPrefix+string(api.ActionRestore)) ||
		strings.HasPrefix(in.Name, state.KeptPrefix+string(api.ActionImport)) {
		return api.Operation{}, invalidField("name", "reserved", "such names are for what a restore or an import replaces; choose another")
	}
	o := newOperation(api.ActionSnapshot, in.Name)
	return s.operate(c, o, func(cluster *state.State, v *state.Volume) error {
		if o.Snapshot == "" {
			o.Snapshot = "snapshot-" + strconv.Itoa(cluster.NextOperation(v))
		}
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

func (s *Server) deleteSnapshot(c call, _ api.None) (api.Operation, error) {
	if err := c.confirmed(c.URL.Query().Get("confirm")); err != nil {
		return api.Operation{}, err
	}
	o := newOperation(api.ActionDeleteSnapshot, c.PathValue("snapshot"))
	return s.operate(c, o, func(_ *state.State, v *state.Volume) error { return pickSnapshot(v, o) })
}

func (s *Server) restoreVolume(c call, in api.Restore) (api.Operation, error) {
	if err := c.confirmed(in.Confirm); err != nil {
		return api.Operation{}, err
	}
	o := newOperation(api.ActionRestore, in.Snapshot)
	return s.operate(c, o, func(cluster *state.State, v *state.Volume) error {
		if err := pickSnapshot(v, o); err != nil {
			return err
		}
		return checkRoom(cluster, v.Node, v.SizeMiB) // the node would refuse too, but only once the unit had stopped
	})
}

func checkRoom(cluster *state.State, node string, sizeMiB int) error {
	if room := cluster.VolumeRoomMiB(cluster.Nodes[node]); room < sizeMiB {
		return api.Errorf(api.Conflict,
			"this needs %d MiB of disk, and the node %s has %d MiB to spare; delete a snapshot or a volume, or free space there",
			sizeMiB, node, room)
	}
	return nil
}

func (s *Server) deleteVolume(c call, _ api.None) (api.Operation, error) {
	if err := c.confirmed(c.URL.Query().Get("confirm")); err != nil {
		return api.Operation{}, err
	}
	return s.operate(c, newOperation(api.ActionDelete, ""), func(cluster *state.State, v *state.Volume) error {
		if u := cluster.Holder(v); u != nil && !v.Missing {
			return api.Errorf(api.Conflict,
				"the unit %s of %s has the volume %s; stop it first, with `zero unit stop %[2]s %[1]s`, or delete the workload",
				u.Key, u.Workload.Name, v.Name)
		}
		return nil
	})
}

// underWay is the operation that the request's volume has, if it has one.
func (s *Server) underWay(c call) (*api.Operation, error) {
	return read(s, func(cluster *state.State) (*api.Operation, error) {
		if v, err := c.volume(cluster); err == nil && v.Operation != nil {
			return new(status.Operation(cluster, v.Operation)), nil
		}
		return nil, nil
	})
}

func (s *Server) listOperations(c call, _ api.None) (history api.History, _ error) {
	current, err := s.underWay(c)
	if err != nil {
		return history, err
	}
	history.Operations, err = state.ReadOperations(s.Store, c.PathValue("namespace"), c.PathValue("name"))
	if err != nil {
		return history, err
	}
	for i, stored := range history.Operations {
		if current != nil && stored.Number == current.Number && !stored.Finished() {
			history.Operations[i] = *current
		}
	}
	if len(history.Operations) == 0 {
		_, err = s.getVolume(c, api.None{})
	}
	return history, err
}

func (s *Server) getOperation(c call, _ api.None) (api.Operation, error) {
	number, err := strconv.Atoi(c.PathValue("number"))
	if err != nil {
		return api.Operation{}, invalidField("number", "type", "must be a whole number")
	}
	query := c.query()
	wait := query.flag("wait")
	if err := query.err(); err != nil {
		return api.Operation{}, err
	}
	namespace, name := c.PathValue("namespace"), c.PathValue("name")
	changed, stop := s.Engine.Watch(state.VolumePath(namespace, name))
	defer stop()
	for patience := time.After(time.Second); ; {
		switch current, err := s.underWay(c); {
		case err != nil:
			return api.Operation{}, err
		case current == nil || current.Number != number:
			return state.ReadOperation(s.Store, namespace, name, number)
		case !wait:
			return *current, nil
		}
		select {
		case <-changed:
		case <-patience:
			wait = false
		}
	}
}
