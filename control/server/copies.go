package server

import (
	"slices"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// mayDeleteVolumes refuses a caller who may steer the path's units, but not change their volumes.
func (c call) mayDeleteVolumes() error {
	if c.scope != nil {
		return c.scope.check(inNamespace(api.Deployer).orPrincipalWith(spec.AllowVolumes), c.Request)
	}
	return c.Require(api.Deployer, c.PathValue("namespace"), "deleting volumes")
}

// checkDeletesOnlyItsOwn lets whoever steers units have a unit's volumes go with it, unless that would reach data which is kept so far.
func (c call) checkDeletesOnlyItsOwn(view state.View, w *state.Workload, key string, deletes, adopts bool) error {
	if u := view.FindUnit(w, key); u != nil && (u.DeleteVolumes || u.Expiry.Action == api.ExpiryDeletes) {
		deletes = adopts
	}
	kept := func(v *state.Volume) bool { return !v.Discarded }
	if !deletes || !slices.ContainsFunc(view.KeyVolumes(w.Namespace, w.Name, key), kept) {
		return nil
	}
	return c.mayDeleteVolumes()
}

func (c call) deleteVolumesIfAsked(tx *state.Tx, u *state.Unit) error {
	query := c.query()
	asked := query.flag("delete_volumes")
	if err := query.err(); err != nil || !asked || u.DeleteVolumes {
		return err
	}
	if err := c.mayDeleteVolumes(); err != nil {
		return err
	}
	c.addDetail("with its volumes")
	return commands.DeleteVolumesWith(tx, u)
}

func (s *Server) resetUnit(c call, in api.UnitReset) (api.Unit, error) {
	return s.updateUnit(c, func(tx *state.Tx, u *state.Unit) error { return commands.ResetUnit(tx, u, in, c.token.Name) })
}

func (s *Server) cloneVolume(c call, in api.Clone) (api.Operation, error) {
	if c.scope != nil && !c.scope.ownsVolume(in.Name) {
		return api.Operation{}, api.Errorf(api.Forbidden,
			"the principal of %s may only make volumes of the workloads in its pod.principal.workloads", c.scope.of.Name)
	}
	return s.showOperation(s.startOperation(c, func(tx *state.Tx) (volumeops.Operation, error) {
		o, err := c.volumeRequest().Clone(tx, in)
		if err == nil {
			c.addDetail("to " + in.Name)
		}
		return o, err
	}))
}

func (s *Server) moveVolume(c call, in api.Move) (started api.StartedMove, err error) {
	started.Operation, err = s.showOperation(s.startOperation(c, func(tx *state.Tx) (o volumeops.Operation, err error) {
		o, started.Volumes, err = c.volumeRequest().Move(tx, in.Node)
		if err == nil {
			c.addDetail("to the node " + o.Node)
		}
		return o, err
	}))
	return started, err
}

func (s *Server) cancelMove(c call, _ api.None) (api.None, error) {
	_, err := s.update(c, c.volumeRequest().CancelMove)
	return api.None{}, err
}
