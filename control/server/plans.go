package server

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

const (
	lookupTimeout = time.Minute
	// maxLookups is how many images one plan asks about at a time.
	maxLookups = 32
)

func (s *Server) planWorkload(c call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	request := c.planRequest()
	request.Spec, request.Faults = spec.Decode(body)
	request.Faults = strict.Merge(request.Faults, s.webhookFaults("", request.Spec.Settings))
	if err := request.CheckRole(s.Engine.View()); err != nil {
		return err
	}
	planned, err := s.plan(c, request)
	if refusal := s.authorizeAgain(c); refusal != nil {
		return refusal
	}
	if err == nil {
		answer(endingTurn{c.w, c.turn}, api.PlanWorkload.Status, planned)
	}
	return err
}

func (s *Server) planRollback(c call, rollback api.Rollback) (api.Plan, error) {
	w, err := c.workload(s.Engine.View())
	switch {
	case err != nil:
		return api.Plan{}, err
	case rollback.Revision == 0 && w.Revision == w.FirstRevision:
		return api.Plan{}, api.Errorf(api.NotFound, "%s has only one revision, so there is none to go back to", w.Name)
	case rollback.Revision == 0:
		rollback.Revision = w.RevisionBefore(w.Revision)
	}
	revision, err := s.readRevision(w, rollback.Revision)
	if err != nil {
		return api.Plan{}, err
	}
	if rollback.CurrentSecrets {
		plan.UnpinSecrets(revision.Pod)
	}
	request := c.planRequest()
	request.Spec.Pod, request.RolledBackFrom = *revision.Pod, rollback.Revision
	return s.plan(c, request)
}

// planRequest starts a request for the path's workload.
func (c call) planRequest() *plan.Request {
	return &plan.Request{Namespace: c.PathValue("namespace"), Name: c.PathValue("name"), Caller: c.Identity}
}

func (s *Server) plan(c call, request *plan.Request) (api.Plan, error) {
	drafts, errs := s.draft(c, []*plan.Request{request})
	if errs[0] != nil {
		return api.Plan{}, errs[0]
	}
	return drafts[0].Plan(), nil
}

// draft gives each request a draft or an error. It asks the registries what the planner needs to know, each thing once for all.
func (s *Server) draft(c call, requests []*plan.Request) ([]*plan.Draft, []error) {
	timeLeft := lookupTimeout
	drafts, errs, answers := make([]*plan.Draft, len(requests)), make([]error, len(requests)), map[plan.Lookup]plan.Answer{}
	for {
		if err := c.turn.Take(c.Context(), throttle.Compute); err != nil {
			return drafts, slices.Repeat([]error{err}, len(requests))
		}
		view, missing := s.Engine.View(), map[plan.Lookup]*plan.Answer{}
		for i, request := range requests {
			var lookups []plan.Lookup
			if drafts[i] == nil && errs[i] == nil {
				request.Answers, request.CheckCertificate = answers, s.checkCertificate
				drafts[i], lookups, errs[i] = plan.Make(view, request)
			}
			for _, lookup := range lookups {
				missing[lookup] = new(plan.Answer)
			}
		}
		if len(missing) == 0 {
			return drafts, errs
		}
		timeLeft -= s.lookUpAll(c, missing, timeLeft)
		for lookup, answer := range missing {
			answers[lookup] = *answer
		}
	}
}

// lookUpAll fills the answers in, and says how long that took once it had its turn.
func (s *Server) lookUpAll(c call, missing map[plan.Lookup]*plan.Answer, timeout time.Duration) time.Duration {
	for lookup := range missing {
		if lookup.Pushed == nil {
			_ = c.turn.Take(c.Context(), throttle.Transfer) // it fails only with the context, and then so do the lookups
		}
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	defer cancel()
	var asking errgroup.Group
	asking.SetLimit(maxLookups)
	for lookup, answer := range missing {
		asking.Go(func() error {
			answer.Resolved, answer.Err = s.lookUp(ctx, lookup)
			return nil
		})
	}
	_ = asking.Wait() // each answer has its own error
	return time.Since(began)
}

func (s *Server) lookUp(ctx context.Context, lookup plan.Lookup) (_ spec.Resolved, err error) {
	if lookup.Pushed != nil {
		return s.inspectPushed(lookup.Pushed)
	}
	var login []byte
	if secret := lookup.PullSecret; secret != nil {
		login, err = s.Vault.Open(secret.Identity(), secret.Sealed)
		if err != nil {
			return spec.Resolved{}, err
		}
	}
	return s.Images.Lookup(ctx, lookup.Image, login)
}

func (s *Server) applyWorkload(c call, apply api.Apply) (api.Applied, error) {
	if faults := s.webhookFaults("spec.", apply.Spec.Settings); len(faults) > 0 {
		return api.Applied{}, api.InvalidDocument(faults)
	}
	change, err := plan.Prepare(c.PathValue("namespace"), c.PathValue("name"), apply)
	if err == nil && apply.RolledBackFrom != 0 {
		err = s.checkSource(c, change)
	}
	if err != nil {
		return api.Applied{}, err
	}
	var applied api.Applied
	_, err = s.update(c, func(tx *state.Tx) (err error) {
		applied, err = change.Store(tx, c.Identity)
		c.addDetail(change.Summary)
		return err
	})
	return applied, err
}

func (s *Server) readRevision(w *state.Workload, number int) (api.Revision, error) {
	if err := w.CheckRevision(number); err != nil {
		return api.Revision{}, err
	}
	return state.ReadRevision(s.Store, w.ID, number)
}

// checkSource keeps the history true: a rollback has the content of the revision that it names.
func (s *Server) checkSource(c call, change *plan.Change) error {
	var source api.Revision
	w, err := c.workload(s.Engine.View())
	if err == nil {
		source, err = s.readRevision(w, change.RolledBackFrom)
	}
	if api.Is(err, api.NotFound) {
		return nil // storing the change says what is missing
	}
	change.Source = source.Pod
	if err == nil && !plan.SameButForSecrets(source.Pod, &change.Spec.Pod) {
		err = api.InvalidField("rolled_back_from", "reference", "the pod is not revision "+strconv.Itoa(source.Revision)+
			"'s; apply a rollback's plan as it is")
	}
	return err
}

func (s *Server) listRevisions(c call, _ api.None) (list api.Revisions, _ error) {
	if err := c.turn.Take(c.Context(), throttle.Compute); err != nil {
		return list, err
	}
	w, err := c.workload(s.Engine.View())
	if err != nil {
		return list, err
	}
	revisions, err := state.ReadRevisions(s.Store, w.ID)
	if err != nil {
		return list, err
	}
	list.Revisions, list.Page, err = pageOfSlice(c, revisions, func(r api.Revision) string { return state.NumberKey(r.Revision) })
	return list, err
}

func (s *Server) getRevision(c call, _ api.None) (api.Revision, error) {
	number, err := strconv.Atoi(c.PathValue("revision"))
	if err != nil {
		return api.Revision{}, api.InvalidField("revision", "type", "must be a whole number")
	}
	query := c.query()
	against := query.number("against", 0, 1, math.MaxInt32)
	if err := query.err(); err != nil {
		return api.Revision{}, err
	}
	w, err := c.workload(s.Engine.View())
	if err != nil {
		return api.Revision{}, err
	}
	revision, err := s.readRevision(w, number)
	if err != nil || against == 0 {
		return revision, err
	}
	other, err := s.readRevision(w, against)
	if err != nil {
		return api.Revision{}, err
	}
	if err := c.turn.Take(c.Context(), throttle.Compute); err != nil {
		return api.Revision{}, err
	}
	revision.Differences = plan.PodChanges(other.Pod, revision.Pod)
	return revision, nil
}
