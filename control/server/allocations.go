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
	// confirmPatience ends an ask whose repeated key waits for a node that stays away.
	confirmPatience = 5 * allocate.AnswerTimeout
)

// outcome is an ask's answer.
type outcome struct {
	allocation api.Allocation
	err        error
}

// newAsk makes an ask that is answered on a channel, once what the answer says is durable.
func newAsk(ctx context.Context, in api.NewAllocation) (*state.Ask, <-chan outcome) {
	answered := make(chan outcome, 1)
	return &state.Ask{
		NewAllocation: in, Patient: in.WaitSeconds > 0, Gone: func() bool { return ctx.Err() != nil },
		Grant: func(cluster *state.State, u *state.Unit, receipt state.Receipt) {
			granted := api.Allocation{Allocation: receipt.Allocation, Ended: receipt.Ended,
				Unit: api.Unit{ID: receipt.UnitID, Key: receipt.UnitKey}}
			if u != nil {
				granted.Unit = status.WholeUnit(cluster, u)
			}
			cluster.AfterCommit(func() { answered <- outcome{allocation: granted} })
		},
		Refuse: func(cluster *state.State, err error) { cluster.AfterCommit(func() { answered <- outcome{err: err} }) },
	}, answered
}

var errAskCut = api.Errorf(api.Unavailable, "control could not see the allocation through; send the request again, with the same %s",
	api.IdempotencyHeader)

func (s *Server) allocate(c call, in api.NewAllocation) (api.Allocation, error) {
	ask, answered := newAsk(c.Context(), in)
	key := c.Header.Get(api.IdempotencyHeader)
	if len(key) > maxIdempotencyKeyBytes {
		return api.Allocation{}, api.Errorf(api.Invalid, "an %s has %d bytes at most", api.IdempotencyHeader, maxIdempotencyKeyBytes)
	}
	if key != "" {
		meaning := in
		meaning.WaitSeconds = 0 // a retry may well have less time left
		request, err := json.Marshal(&meaning, json.Deterministic(true))
		if err != nil {
			return api.Allocation{}, err
		}
		ask.Digest = auth.Hash(request)[:16]
	}
	var w *state.Workload
	var asked *state.State
	var reloaded <-chan struct{}
	if err := s.Engine.Write(c.Context(), func(cluster *state.State, at state.Moment) (err error) {
		w, err = c.workload(cluster)
		if err != nil {
			return err
		}
		asked, reloaded = cluster, s.Engine.Reloaded()
		if key != "" {
			ask.Key = auth.Hash([]byte(w.ID + key))[:32]
		}
		allocate.Ask(cluster, w, ask, at)
		return nil
	}); err != nil {
		return api.Allocation{}, err
	}
	// endWait has a waiting ask take a last look, or, if its caller has gone, only leave.
	endWait := func() {
		_ = s.Engine.Write(context.WithoutCancel(c.Context()), func(cluster *state.State, at state.Moment) error {
			ask.Patient = false
			if cluster == asked && allocate.Leave(w, ask) {
				allocate.Ask(cluster, w, ask, at)
			}
			return nil
		})
	}
	timer := time.NewTimer(cmp.Or(time.Duration(in.WaitSeconds)*time.Second, confirmPatience))
	defer timer.Stop()
	for waiting := in.WaitSeconds > 0; ; waiting = false {
		select {
		case result := <-answered:
			return result.allocation, result.err
		case <-timer.C:
			if waiting {
				endWait()
				timer.Reset(confirmPatience)
				continue
			}
		case <-reloaded:
		case <-c.Context().Done():
			if waiting {
				endWait()
			}
		}
		return api.Allocation{}, errAskCut
	}
}
