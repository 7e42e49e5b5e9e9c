package server

import (
	"cmp"
	"context"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

const (
	maxIdempotencyKeyBytes = 255
	// confirmTimeout ends a request whose repeated key waits for a node that stays away.
	confirmTimeout = 5 * allocate.AnswerTimeout
)

var errAllocationCut = api.Errorf(api.Unavailable,
	"control could not see the allocation through; send the request again, with the same %s", api.IdempotencyHeader)

func (c call) allocationRequest(in api.NewAllocation) (state.AllocationRequest, error) {
	r := state.AllocationRequest{NewAllocation: in, Wait: in.WaitSeconds > 0, Key: c.Header.Get(api.IdempotencyHeader)}
	if len(r.Key) > maxIdempotencyKeyBytes {
		return r, api.Errorf(api.Invalid, "an %s has %d bytes at most", api.IdempotencyHeader, maxIdempotencyKeyBytes)
	}
	if r.Key == "" {
		return r, nil
	}
	in.WaitSeconds = 0 // a retry may well have less time left
	meaning, err := json.Marshal(&in, json.Deterministic(true))
	r.Digest = auth.Hash(meaning)[:16]
	return r, err
}

func (s *Server) allocate(c call, in api.NewAllocation) (api.Allocation, error) {
	request, err := c.allocationRequest(in)
	if err != nil {
		return api.Allocation{}, err
	}
	id, answers := s.Broker.Open()
	defer s.Broker.Close(id)
	request.ID = id
	if _, err := s.update(c, func(tx *state.Tx) error {
		w, err := c.workload(tx.View)
		if err != nil {
			return err
		}
		return allocate.Enqueue(tx, w, request)
	}); err != nil {
		return api.Allocation{}, err
	}
	answer, answered := s.awaitAnswer(c, request, answers)
	switch {
	case !answered:
		return api.Allocation{}, errAllocationCut
	case answer.Err != nil:
		return api.Allocation{}, answer.Err
	}
	receipt := answer.Receipt
	granted := api.Allocation{Allocation: receipt.Allocation, Ended: receipt.Ended, CallerID: receipt.CallerID,
		Unit: api.Unit{ID: receipt.UnitID, Key: receipt.UnitKey}}
	if answer.Unit != nil {
		granted.Unit = c.forCaller(status.WholeUnit(s.Engine.View(), answer.Unit))
	}
	return granted, nil
}

// awaitAnswer follows a request that is in the engine. If it gives no answer, the request is gone, and has left no unit allocated
// that its caller could not find again.
func (s *Server) awaitAnswer(c call, r state.AllocationRequest, answers <-chan allocate.Answer) (answer allocate.Answer, answered bool) {
	key := state.Key(c.PathValue("namespace"), c.PathValue("name"))
	follow := func(ctx context.Context, change func(*state.Tx)) {
		_ = s.Engine.UpdateUntilStored(ctx, func(tx *state.Tx) error { // it fails only if control stops, or the caller goes
			change(tx)
			return nil
		})
	}
	timer := time.NewTimer(cmp.Or(time.Duration(r.WaitSeconds)*time.Second, confirmTimeout))
	defer timer.Stop()
	for waiting, over := r.Wait, false; !over; waiting = false {
		select {
		case answer = <-answers:
			answered, over = true, true
		case <-timer.C:
			over = !waiting
			if waiting {
				follow(c.Context(), func(tx *state.Tx) { allocate.EndWait(tx, key, r.ID) })
				timer.Reset(confirmTimeout)
			}
		case <-c.Context().Done():
			over = true
		}
	}
	detached := context.WithoutCancel(c.Context())
	if !answered {
		follow(detached, func(tx *state.Tx) { allocate.Cancel(tx, key, r.ID) })
		select {
		case answer, answered = <-answers:
		default:
		}
	}
	if answered && answer.Err == nil && c.Context().Err() != nil {
		follow(detached, func(tx *state.Tx) { allocate.Abandon(tx, key, answer.Receipt) })
		return answer, false
	}
	return answer, answered
}
