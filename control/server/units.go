package server

import (
	"cmp"
	"context"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

const (
	maxIdempotencyKeyBytes = 255
	maxDrainSeconds        = 365 * 24 * 60 * 60
	// confirmPatience ends an ask whose repeated key waits for a node that stays away.
	confirmPatience = 5 * allocate.AnswerTimeout
)

func (s *Server) serveUnits() {
	serve(s, api.CreateUnit, s.createUnit)
	serve(s, api.UpdateUnit, s.updateUnit)
	serve(s, api.DeleteUnit, s.deleteUnit)
	serve(s, api.StartUnit, s.startUnit)
	serve(s, api.StopUnit, s.stopUnit)
	serve(s, api.ReleaseUnit, s.releaseUnit)
	serve(s, api.Allocate, s.allocate)
	s.guard(api.ListEvents.Endpoint, s.listEvents)
	serve(s, api.ResumeWebhooks, s.resumeWebhooks)
	s.handle(pattern(api.GetContractSchema.Endpoint), contractSchema)
}

// showChanged describes a unit once what follows from a change has been decided.
func showChanged(cluster *state.State, u *state.Unit, at state.Moment) api.Unit {
	if !u.Pod.Live() && (u.Pod != nil || u.Stopped == "") && u.Run == nil {
		reconcile.Workload(cluster, u.Workload, at)
	}
	return status.WholeUnit(cluster, u)
}

// changeUnit works on a workload that is being deleted too, whose drains may need cutting short.
func changeUnit(s *Server, c call, change func(*state.State, *state.Unit, state.Moment) error) (api.Unit, error) {
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Unit, error) {
		w, err := c.workload(cluster)
		if err != nil {
			return api.Unit{}, err
		}
		u, err := w.Unit(c.PathValue("key"))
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
		if in.AdoptVolumes || w.Settings.AdoptVolumes {
			cluster.AdoptUnitVolumes(u, c.token.Name, at.Now)
		}
		return showChanged(cluster, u, at), nil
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
		if in.AdoptVolumes || w.Settings.AdoptVolumes {
			cluster.AdoptUnitVolumes(u, c.token.Name, at.Now)
		}
		return showChanged(cluster, u, at), nil
	})
	if err != nil || in.WaitSeconds == 0 {
		return shown, err
	}
	return s.awaitUnit(c, in.WaitSeconds, func(u *state.Unit, shown api.UnitState) bool {
		// A ready pod counts once its node has heard of this start, and so will not stop it for having been idle.
		return shown == api.UnitReady && u.Pod.Status.Life.Wakes == u.Pod.Wakes || u.Stopped != "" || shown == api.UnitFailed || shown == api.UnitSucceeded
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
			granted := api.Allocation{Allocation: receipt.Allocation, Ended: receipt.Ended, Unit: api.Unit{ID: receipt.UnitID, Key: receipt.UnitKey}}
			if u != nil {
				granted.Unit = status.WholeUnit(cluster, u)
			}
			cluster.AfterCommit(func() { answered <- outcome{allocation: granted} })
		},
		Refuse: func(cluster *state.State, err error) { cluster.AfterCommit(func() { answered <- outcome{err: err} }) },
	}, answered
}

var errAskCut = api.Errorf(api.Unavailable, "control could not see the allocation through; send the request again, with the same %s", api.IdempotencyHeader)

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
		if w, err = c.workload(cluster); err != nil {
			return err
		}
		if asked, reloaded = cluster, s.Engine.Reloaded(); key != "" {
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
			if ask.Patient = false; cluster == asked && allocate.Leave(w, ask) {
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
