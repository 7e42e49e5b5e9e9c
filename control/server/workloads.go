package server

import (
	"time"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

const longPoll = 30 * time.Second

func (c call) workload(view state.View) (*state.Workload, error) {
	return view.Workload(c.PathValue("namespace"), c.PathValue("name"))
}

func (s *Server) watchWorkload(c call) (changed <-chan struct{}, stop func()) {
	return s.Changes.Watch(api.Object{Kind: api.KindWorkload, Namespace: c.PathValue("namespace"), Name: c.PathValue("name")})
}

// updateWorkload runs a command on the path's workload, unless that is being deleted.
func (s *Server) updateWorkload(c call, command func(*state.Tx, *state.Workload) error) (state.View, error) {
	return s.update(c, func(tx *state.Tx) error {
		w, err := c.workload(tx.View)
		if err != nil {
			return err
		}
		if err := w.CheckAlive(); err != nil {
			return err
		}
		return command(tx, w)
	})
}

func (s *Server) version(view state.View, w *state.Workload) string {
	return s.Changes.Version(view.Version(w))
}

// awaitChange finds the path's workload once its version is not the one in ?after, or the poll has lasted long enough.
func (s *Server) awaitChange(c call) (state.View, *state.Workload, error) {
	if after := c.URL.Query().Get("after"); after != "" {
		changed, stop := s.watchWorkload(c)
		defer stop()
		view := s.Engine.View()
		if w, err := c.workload(view); err == nil && s.version(view, w) == after {
			select {
			case <-changed:
			case <-time.After(longPoll):
			case <-c.Context().Done():
			}
		}
	}
	view := s.Engine.View()
	w, err := c.workload(view)
	return view, w, err
}

func statusOf(view state.View, w *state.Workload) api.Status {
	return certificates.Qualify(view, w, status.WithIngress(view, w, status.Workload(view, w)))
}

func (c call) summaryOf(view state.View, w *state.Workload) api.WorkloadSummary {
	shown := api.WorkloadSummary{
		Name: w.Name, Kind: w.Kind, Revision: w.Revision, SettingsVersion: w.SettingsVersion, Status: statusOf(view, w),
		Connects: w.Current().Pod.Connects,
	}
	if !c.readsLogs() {
		shown.Status.LastOutput = ""
	}
	return shown
}

func (s *Server) listWorkloads(c call, _ api.None) (list api.Workloads, err error) {
	view := s.Engine.View()
	list.Workloads, list.Page, err = pageOfNamespace(c, view, state.Workloads, func(w *state.Workload) api.WorkloadSummary {
		return c.summaryOf(view, w)
	})
	return list, err
}

func (s *Server) getWorkload(c call, _ api.None) (api.Workload, error) {
	view, w, err := s.awaitChange(c)
	if err != nil {
		return api.Workload{}, err
	}
	shown := api.Workload{
		ID: w.ID, Revision: w.Revision, SettingsVersion: w.SettingsVersion, Spec: w.Spec(), Version: s.version(view, w),
		Status: statusOf(view, w), Refused: status.Refused(view, w, c.Identity), Webhooks: status.Webhooks(view.Log(w.Namespace, w.Name)),
		Ended: view.EndedPodsOf(w), Certificates: certificates.ShowAll(view, w), URLs: status.URLs(w),
	}
	if !c.readsLogs() {
		shown.HideLogs()
	}
	return shown, nil
}

func (s *Server) deleteWorkload(c call, _ api.None) (api.None, error) {
	drainSeconds, err := c.drainSeconds()
	if err != nil {
		return api.None{}, err
	}
	return s.updateOnly(c, func(tx *state.Tx) error {
		w, err := c.workload(tx.View)
		if err == nil {
			err = sharing.Specs{View: tx.View, Namespace: w.Namespace}.CheckDelete(w)
		}
		if err == nil {
			commands.DeleteWorkload(tx, w, drainSeconds)
		}
		return err
	})
}

func (s *Server) restartWorkload(c call, _ api.None) (restarted api.Restarted, err error) {
	_, err = s.updateWorkload(c, func(tx *state.Tx, w *state.Workload) error {
		restarted.Applied = api.Applied{Revision: w.Revision, SettingsVersion: w.SettingsVersion}
		restarted.OldSecrets = status.OldSecrets(tx.View, w)
		return commands.RestartWorkload(tx, w)
	})
	return restarted, err
}

func (s *Server) suspendWorkload(c call, in api.Suspend) (api.WorkloadSummary, error) {
	return s.updateAndSummarize(c, func(tx *state.Tx, w *state.Workload) error {
		return commands.SuspendWorkload(tx, w, in.DrainTimeoutSeconds)
	})
}

func (s *Server) resumeWorkload(c call, _ api.None) (api.WorkloadSummary, error) {
	return s.updateAndSummarize(c, func(tx *state.Tx, w *state.Workload) error {
		commands.ResumeWorkload(tx, w)
		return nil
	})
}

// updateAndSummarize is updateWorkload that shows the workload as of the commit.
func (s *Server) updateAndSummarize(c call, command func(*state.Tx, *state.Workload) error) (api.WorkloadSummary, error) {
	view, err := s.updateWorkload(c, command)
	if err != nil {
		return api.WorkloadSummary{}, err
	}
	w, err := c.workload(view)
	if err != nil {
		return api.WorkloadSummary{}, err
	}
	return c.summaryOf(view, w), nil
}

func (s *Server) startRun(c call, in api.NewRun) (api.Unit, error) {
	if !in.Empty() { // either can make the container run anything, as exec does
		if err := c.Require(api.Deployer, c.PathValue("namespace"), "a run with its own arguments or variables"); err != nil {
			return api.Unit{}, err
		}
	}
	return s.addUnit(c, func(tx *state.Tx, w *state.Workload) (*state.Unit, error) {
		return commands.StartRun(tx, w, in.Override)
	})
}

func (s *Server) cancelRun(c call, _ api.None) (api.Unit, error) {
	return s.updateUnit(c, func(tx *state.Tx, u *state.Unit) error {
		if err := u.Workload.CheckAlive(); err != nil {
			return err
		}
		return reconcile.CancelRun(tx, u, c.token.Name)
	})
}
