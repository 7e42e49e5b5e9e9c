package server

import (
	"context"
	"time"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

const maxDrainSeconds = 365 * 24 * 60 * 60

func (c call) unit(cluster *state.State) (*state.Unit, error) {
	w, err := c.workload(cluster)
	if err != nil {
		return nil, err
	}
	return w.Unit(c.PathValue("key"))
}

// settleUnit gives a unit that was created or started its volumes and its pod, so that the answer shows them.
func (c call) settleUnit(cluster *state.State, u *state.Unit, adoptVolumes bool, at state.Moment) api.Unit {
	if adoptVolumes || u.Workload.Settings.AdoptVolumes {
		cluster.AdoptUnitVolumes(u, c.token.Name, at.Now)
	}
	if !u.Pod.Live() && (u.Pod != nil || u.Stopped == "") && u.Run == nil {
		reconcile.Workload(cluster, u.Workload, at)
	}
	return status.WholeUnit(cluster, u)
}

// changeUnit works on a workload that is being deleted too, whose drains may need cutting short.
func changeUnit(s *Server, c call, change func(*state.State, *state.Unit, state.Moment) error) (api.Unit, error) {
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Unit, error) {
		u, err := c.unit(cluster)
		if err == nil {
			err = change(cluster, u, at)
		}
		if err != nil {
			return api.Unit{}, err
		}
		return status.WholeUnit(cluster, u), nil
	})
}

func (s *Server) createUnit(c call, in api.NewUnit) (api.Unit, error) {
	return changeWorkload(s, c, func(cluster *state.State, w *state.Workload, at state.Moment) (api.Unit, error) {
		u, err := reconcile.Create(cluster, w, in, at)
		if err != nil {
			return api.Unit{}, err
		}
		return c.settleUnit(cluster, u, in.AdoptVolumes, at), nil
	})
}

func (s *Server) updateUnit(c call, in api.UnitChange) (api.Unit, error) {
	return changeUnit(s, c, func(cluster *state.State, u *state.Unit, at state.Moment) error {
		return reconcile.Update(cluster, u, in, at)
	})
}

func (c call) drainSeconds() (*int, error) {
	query := c.query()
	if seconds := query.number("drain_timeout_seconds", -1, 0, maxDrainSeconds); seconds >= 0 {
		return &seconds, query.err()
	}
	return nil, query.err()
}

func (s *Server) deleteUnit(c call, _ api.None) (api.None, error) {
	seconds, err := c.drainSeconds()
	if err == nil {
		_, err = changeUnit(s, c, func(cluster *state.State, u *state.Unit, _ state.Moment) error {
			return reconcile.Delete(cluster, u, seconds)
		})
	}
	return api.None{}, err
}

func (s *Server) startUnit(c call, in api.UnitStart) (api.Unit, error) {
	shown, err := changeWorkload(s, c, func(cluster *state.State, w *state.Workload, at state.Moment) (api.Unit, error) {
		u, err := reconcile.Start(cluster, w, c.PathValue("key"), in, at)
		if err != nil {
			return api.Unit{}, err
		}
		return c.settleUnit(cluster, u, in.AdoptVolumes, at), nil
	})
	if err != nil || in.WaitSeconds == 0 {
		return shown, err
	}
	return s.awaitUnit(c, in.WaitSeconds, func(u *state.Unit, shown api.UnitState) bool {
		// A ready pod counts once its node has heard of this start, and so will not stop it for having been idle.
		return shown == api.UnitReady && u.Pod.Status.Life.Wakes == u.Pod.Wakes || u.Stopped != "" || shown == api.UnitFailed ||
			shown == api.UnitSucceeded
	})
}

func (s *Server) stopUnit(c call, in api.UnitStop) (api.Unit, error) {
	shown, err := changeUnit(s, c, func(cluster *state.State, u *state.Unit, _ state.Moment) error {
		return reconcile.Stop(cluster, u, in.DrainTimeoutSeconds)
	})
	if err != nil || in.WaitSeconds == 0 {
		return shown, err
	}
	return s.awaitUnit(c, in.WaitSeconds, func(u *state.Unit, shown api.UnitState) bool {
		return shown == api.UnitStopped || u.Stopped == "" && !u.Retiring
	})
}

func (s *Server) releaseUnit(c call, in api.UnitRelease) (api.Unit, error) {
	return changeUnit(s, c, func(cluster *state.State, u *state.Unit, at state.Moment) error {
		return reconcile.Release(cluster, u, in, at)
	})
}

// awaitUnit gives the unit once a condition holds, or as it stands when the time is up.
func (s *Server) awaitUnit(c call, seconds int, done func(*state.Unit, api.UnitState) bool) (api.Unit, error) {
	changed, stop := s.Engine.Watch(c.path())
	defer stop()
	ctx, cancel := context.WithTimeout(c.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	for {
		met := false
		shown, err := readWorkload(s, c, func(cluster *state.State, w *state.Workload) (shown api.Unit, _ error) {
			u, err := w.Unit(c.PathValue("key"))
			if err == nil {
				shown = status.WholeUnit(cluster, u)
				met = done(u, shown.State)
			}
			return shown, err
		})
		if met || err != nil || ctx.Err() != nil {
			return shown, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
