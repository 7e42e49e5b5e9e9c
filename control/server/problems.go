package server

import (
	"slices"

	"github.com/zero/zero/control/alerts"
	"github.com/zero/zero/control/problems"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/schemas/api"
)

func (s *Server) listProblems(c call, _ api.None) (list api.Problems, err error) {
	if err := c.turn.Take(c.Context(), throttle.Compute); err != nil {
		return list, err
	}
	visible := slices.DeleteFunc(problems.List(s.Engine.View()), func(p api.Problem) bool { return !c.sees(p.Namespace) })
	list.Problems, list.Page, err = pageOfSlice(c, visible, problems.SortKey)
	return list, err
}

func (s *Server) getAlerts(call, api.None) (api.Alerts, error) {
	return alerts.Status(s.Engine.View()), nil
}

func (s *Server) setAlerts(c call, in api.AlertReceiver) (api.Alerts, error) {
	receiver, secret, err := alerts.NewReceiver(in.URL, s.WebhookTargets, s.Vault)
	if err != nil {
		return api.Alerts{}, err
	}
	c.addDetail(receiver.Origin)
	view, err := s.update(c, func(tx *state.Tx) error {
		alerts.Set(tx, receiver, problems.Announced(tx.View))
		return nil
	})
	shown := alerts.Status(view)
	shown.Secret = secret
	return shown, err
}

func (s *Server) removeAlerts(c call, _ api.None) (api.None, error) {
	return s.updateOnly(c, alerts.Remove)
}

func (s *Server) testAlerts(c call, _ api.None) (api.Alert, error) {
	return s.Alerts.Test(c.Context(), s.Engine.View())
}
