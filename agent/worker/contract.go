package worker

import (
	"cmp"
	"context"
	"reflect"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// servedContract is the agent's live end of a pod's /zaroz.
type servedContract struct {
	written             chan struct{}
	stopWatch, stopHTTP func()
	// identity and state are what the files say.
	identity unit.Identity
	state    unit.State
}

func (c *servedContract) close() {
	for _, stop := range []func(){c.stopWatch, c.stopHTTP} {
		if stop != nil {
			stop()
		}
	}
	*c = servedContract{}
}

func (s *site) identity() unit.Identity {
	a := &s.Assignment
	return unit.Identity{
		ID: a.UnitID, Key: a.UnitKey, Workload: a.Workload, PrivateName: a.UnitKey + "." + a.Workload, ProjectID: a.NamespaceID,
		Region: cmp.Or(s.Node.Labels["region"], "local"), ServiceInstanceID: s.Node.ClusterID, Labels: a.Labels,
	}
}

func (s *site) state() unit.State {
	if s.Pod.End == nil {
		return unit.State{}
	}
	return unit.State{Draining: true, Reason: s.Pod.End.Cause}
}

// syncContract serves /zaroz while the pod is up, and keeps its files true.
func (w *Worker) syncContract() (err error) {
	c, s := &w.contract, &site{w.machine, w.entry}
	if s.Pod.Spec.Policy == nil || s.Pod.Stage != pod.Up || w.acting != nil && w.acting.Verb == pod.TearDown {
		c.close()
		return nil
	}
	if c.stopWatch == nil {
		c.written = make(chan struct{}, 1)
		if c.stopWatch, err = s.Signals.Watch(s.contract().Signals(), c.written); err != nil {
			return err
		}
	}
	if c.stopHTTP == nil {
		if c.stopHTTP, err = signals.Serve(s.contract().Socket(), w.receiveSignal); err != nil {
			return err
		}
	}
	if identity, state := s.identity(), s.state(); state != c.state || !reflect.DeepEqual(identity, c.identity) {
		if err = s.contract().Update(identity, state); err == nil {
			c.identity, c.state = identity, state
		}
	}
	return err
}

func (w *Worker) readSignals() {
	dir := w.view.Load().contract().Signals()
	if signals.Written(dir, unit.Ready) {
		w.entry.Pod.Signalled = true
		if w.note() == nil {
			_ = signals.Clear(dir, unit.Ready) // else it is read again, to the same effect
		}
	}
}

// dropSignals discards what a run wrote too late to be read.
func (w *Worker) dropSignals() {
	if w.entry.Pod.Spec.Policy != nil {
		_ = signals.Clear(w.view.Load().contract().Signals(), unit.Ready)
	}
}

func (w *Worker) receiveSignal(ctx context.Context, signal unit.Signal) (unit.SignalResponse, error) {
	journalled := make(chan error, 1)
	w.post(ctx, func() {
		w.entry.Pod.Signalled = true
		journalled <- w.note()
	})
	select {
	case err := <-journalled:
		if err != nil {
			return unit.SignalResponse{}, api.Errorf(api.Unavailable, "the signal could not be journalled; send it again")
		}
		view := w.view.Load()
		return unit.SignalResponse{Signal: signal, Ready: view.Pod.Ready(), State: view.state()}, nil
	case <-ctx.Done():
		return unit.SignalResponse{}, ctx.Err()
	}
}
