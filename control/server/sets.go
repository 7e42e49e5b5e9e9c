package server

import (
	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

func (s *Server) planSet(c call, set api.Set) (api.SetPlan, error) {
	request, err := plan.NewSetRequest(s.Engine.View(), set, c.Identity)
	if err != nil {
		return api.SetPlan{}, err
	}
	for _, member := range request.Requests {
		member.Faults = s.webhookFaults("", member.Spec.Settings)
	}
	drafts, errs := s.draft(c, request.Requests)
	if err := plan.JoinErrors(errs, api.SpecField); err != nil {
		return api.SetPlan{}, err
	}
	return request.Plan(s.Engine.View(), drafts), nil
}

func (s *Server) applySet(c call, apply api.SetApply) (applied api.SetApplied, _ error) {
	var faults []strict.Fault
	for i, member := range apply.Applies {
		faults = append(faults, s.webhookFaults(api.ApplyField(i)+".spec.", member.Spec.Settings)...)
	}
	if len(faults) > 0 {
		return applied, api.InvalidDocument(faults)
	}
	change, err := plan.PrepareSet(apply)
	if err != nil {
		return applied, err
	}
	_, err = s.updateUnaudited(c, func(tx *state.Tx) (err error) {
		applied, err = change.Store(tx, c.Identity, *c.audit)
		return err
	})
	return applied, err
}
