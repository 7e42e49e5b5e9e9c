package server

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

const lookupTimeout = time.Minute

func (s *Server) planWorkload(c call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	var request plan.Request
	request.Spec, request.Faults = spec.Decode(body)
	request.Faults = strict.Merge(request.Faults, s.webhookFaults("", request.Spec.Settings))
	planned, err := s.plan(c, &request)
	if err == nil {
		answer(c.w, api.PlanWorkload.Status, planned)
	}
	return err
}

func (s *Server) planRollback(c call, rollback api.Rollback) (api.Plan, error) {
	id, err := readWorkload(s, c, func(_ *state.State, w *state.Workload) (string, error) {
		if rollback.Revision == 0 && w.Revision == w.FirstRevision {
			return "", api.Errorf(api.NotFound, "%s has only one revision, so there is none to go back to", w.Name)
		}
		if rollback.Revision == 0 {
			rollback.Revision = w.RevisionBefore(w.Revision)
		}
		return w.ID, w.CheckRevision(rollback.Revision)
	})
	if err != nil {
		return api.Plan{}, err
	}
	revision, err := state.ReadRevision(s.Store, id, rollback.Revision)
	if err != nil {
		return api.Plan{}, err
	}
	if rollback.CurrentSecrets {
		plan.UnpinSecrets(revision.Pod)
	}
	return s.plan(c, &plan.Request{Spec: spec.Spec{Pod: *revision.Pod}, RolledBackFrom: rollback.Revision})
}

// plan goes between the state and the registries, so that it never holds the one while it waits for the others.
func (s *Server) plan(c call, request *plan.Request) (api.Plan, error) {
	request.Namespace, request.Name = c.PathValue("namespace"), c.PathValue("name")
	request.Answers = map[plan.Lookup]plan.Answer{}
	ctx, cancel := context.WithTimeout(c.Context(), lookupTimeout)
	defer cancel()
	for {
		var lookups []plan.Lookup
		var draft *plan.Draft
		if err := s.Engine.Preview(state.WorkloadPath(request.Namespace, request.Name), func(cluster *state.State) (err error) {
			draft, lookups, err = plan.Make(cluster, request)
			return err
		}); err != nil {
			return api.Plan{}, err
		}
		if draft != nil {
			return draft.Plan(), nil
		}
		answers := make([]plan.Answer, len(lookups))
		var asking sync.WaitGroup
		for i, lookup := range lookups {
			asking.Go(func() { answers[i].Resolved, answers[i].Err = s.lookUp(ctx, lookup) })
		}
		asking.Wait()
		for i, lookup := range lookups {
			request.Answers[lookup] = answers[i]
		}
	}
}

func (s *Server) lookUp(ctx context.Context, lookup plan.Lookup) (_ spec.Resolved, err error) {
	if lookup.Pushed != "" {
		return s.Images.Inspect(lookup.Pushed)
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
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Applied, error) {
		applied, err := change.Store(cluster, c.token.Name, at)
		c.addDetail(change.Summary)
		return applied, err
	})
}

func workloadID(_ *state.State, w *state.Workload) (string, error) { return w.ID, nil }

// checkSource keeps the history true: a rollback has the content of the revision that it names.
func (s *Server) checkSource(c call, change *plan.Change) error {
	id, _ := readWorkload(s, c, workloadID)
	source, err := state.ReadRevision(s.Store, id, change.RolledBackFrom)
	if api.Is(err, api.NotFound) {
		return nil // storing the change says what is missing
	}
	if err == nil && !plan.SameButForSecrets(source.Pod, &change.Spec.Pod) {
		err = invalidField("rolled_back_from", "reference", "the pod is not revision "+strconv.Itoa(source.Revision)+
			"'s; apply a rollback's plan as it is")
	}
	return err
}

func (s *Server) listRevisions(c call, _ api.None) (list api.Revisions, _ error) {
	id, err := readWorkload(s, c, workloadID)
	if err == nil {
		list.Revisions, err = state.ReadRevisions(s.Store, id)
	}
	return list, err
}

func (s *Server) getRevision(c call, _ api.None) (api.Revision, error) {
	number, err := strconv.Atoi(c.PathValue("revision"))
	if err != nil {
		return api.Revision{}, invalidField("revision", "type", "must be a whole number")
	}
	id, err := readWorkload(s, c, func(_ *state.State, w *state.Workload) (string, error) { return w.ID, w.CheckRevision(number) })
	if err != nil {
		return api.Revision{}, err
	}
	return state.ReadRevision(s.Store, id, number)
}
