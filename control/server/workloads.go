package server

import (
	"time"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

const longPoll = 30 * time.Second

func (c call) workload(cluster *state.State) (*state.Workload, error) {
	return cluster.Workload(c.PathValue("namespace"), c.PathValue("name"))
}

func readWorkload[T any](s *Server, c call, view func(*state.State, *state.Workload) (T, error)) (T, error) {
	return read(s, func(cluster *state.State) (none T, _ error) {
		w, err := c.workload(cluster)
		if err != nil {
			return none, err
		}
		return view(cluster, w)
	})
}

// changeWorkload changes a workload that is not being deleted.
func changeWorkload[T any](s *Server, c call, change func(*state.State, *state.Workload, state.Moment) (T, error)) (T, error) {
	return write(s, c, func(cluster *state.State, at state.Moment) (none T, _ error) {
		w, err := c.workload(cluster)
		if err == nil {
			err = w.CheckAlive()
		}
		if err != nil {
			return none, err
		}
		return change(cluster, w, at)
	})
}

// awaitChange waits until the workload's version is not the one in ?after, or the poll has lasted long enough.
func (s *Server) awaitChange(c call) {
	after := c.URL.Query().Get("after")
	if after == "" {
		return
	}
	changed, stop := s.Engine.Watch(c.path())
	defer stop()
	version, _ := readWorkload(s, c, func(_ *state.State, w *state.Workload) (string, error) { return w.Version, nil })
	if version == after {
		select {
		case <-changed:
		case <-time.After(longPoll):
		case <-c.Context().Done():
		}
	}
}

func (s *Server) listWorkloads(c call, _ api.None) (api.Workloads, error) {
	return readNamespace(s, c, func(cluster *state.State, n *state.Namespace) api.Workloads {
		now := time.Now()
		return api.Workloads{Workloads: byName(n.Workloads, func(w *state.Workload) api.WorkloadSummary {
			return api.WorkloadSummary{Name: w.Name, Kind: w.Kind, Revision: w.Revision, SettingsVersion: w.SettingsVersion,
				Status: status.Workload(cluster, w, now)}
		})}
	})
}

func (s *Server) getWorkload(c call, _ api.None) (api.Workload, error) {
	s.awaitChange(c)
	return readWorkload(s, c, func(cluster *state.State, w *state.Workload) (api.Workload, error) {
		return api.Workload{
			ID: w.ID, Revision: w.Revision, SettingsVersion: w.SettingsVersion, Spec: w.Spec(),
			Status: status.Workload(cluster, w, time.Now()), Refused: status.Refused(cluster, w), Version: w.Version,
			Webhooks: status.Webhooks(cluster.Log(w.Namespace, w.Name)),
		}, nil
	})
}

func (s *Server) deleteWorkload(c call, _ api.None) (api.None, error) {
	drainSeconds, err := c.drainSeconds()
	if err != nil {
		return api.None{}, err
	}
	return api.None{}, s.Engine.Write(c.Context(), func(cluster *state.State, _ state.Moment) error {
		w, err := c.workload(cluster)
		if err == nil {
			reconcile.DeleteWorkload(cluster, w, drainSeconds)
		}
		return err
	})
}

func (s *Server) restartWorkload(c call, _ api.None) (api.Applied, error) {
	return changeWorkload(s, c, func(cluster *state.State, w *state.Workload, _ state.Moment) (api.Applied, error) {
		if w.Kind.RunsToCompletion() {
			return api.Applied{}, api.Errorf(api.Invalid, "%s is a %s, whose runs are not restarted; start another with `zero run %[1]s`",
				w.Name, w.Kind)
		}
		w.Restarts++
		cluster.SaveWorkload(w)
		return api.Applied{Revision: w.Revision, SettingsVersion: w.SettingsVersion}, nil
	})
}

func (s *Server) startRun(c call, _ api.None) (api.Unit, error) {
	return changeWorkload(s, c, func(cluster *state.State, w *state.Workload, at state.Moment) (api.Unit, error) {
		if !w.Kind.RunsToCompletion() {
			return api.Unit{}, api.Errorf(api.Invalid,
				"%s is a %s, and only jobs and cron jobs have runs; replace its pods with `zero restart %[1]s`", w.Name, w.Kind)
		}
		if err := reconcile.CheckRun(w); err != nil {
			return api.Unit{}, err
		}
		u := reconcile.StartRun(cluster, w, reconcile.TriggerManual, at)
		reconcile.Workload(cluster, w, at) // so that the answer shows where the run went
		return status.Unit(cluster, u), nil
	})
}

func (s *Server) cancelRun(c call, _ api.None) (api.Unit, error) {
	return changeWorkload(s, c, func(cluster *state.State, w *state.Workload, at state.Moment) (api.Unit, error) {
		u, err := w.Unit(c.PathValue("key"))
		if err == nil {
			err = reconcile.CancelRun(cluster, u, c.token.Name, at)
		}
		if err != nil {
			return api.Unit{}, err
		}
		return status.Unit(cluster, u), nil
	})
}

func (s *Server) listUnits(c call, _ api.None) (api.Units, error) {
	s.awaitChange(c)
	return readWorkload(s, c, func(cluster *state.State, w *state.Workload) (api.Units, error) {
		list := api.Units{Units: make([]api.Unit, len(w.Units)), Version: w.Version, Sequence: cluster.Log(w.Namespace, w.Name).Last}
		for i, u := range w.Units {
			list.Units[i] = status.Unit(cluster, u)
		}
		return list, nil
	})
}

func (s *Server) getUnit(c call, _ api.None) (api.Unit, error) {
	return readWorkload(s, c, func(cluster *state.State, w *state.Workload) (api.Unit, error) {
		u, err := w.Unit(c.PathValue("key"))
		if err != nil {
			return api.Unit{}, err
		}
		return status.WholeUnit(cluster, u), nil
	})
}
