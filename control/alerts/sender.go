package alerts

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/webhooks"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

// stopGrace lets a delivery under way be recorded when control stops, so that the next process does not repeat it.
const stopGrace = 2 * time.Second

// failures has, under the empty key, why the last delivery failed. It is not stored: the next process tries at once.
var failures = db.NewTable[string]()

// Sender posts alerts.
type Sender struct {
	vault *auth.Vault
	web   webhooks.Client
	work  chan struct{}
}

// NewSender makes one, whose Observe must be given to the engine.
func NewSender(vault *auth.Vault, targets webhooks.Targets) *Sender {
	return &Sender{vault, targets.Client(), make(chan struct{}, 1)}
}

// Observe is the sender's engine.Observer.
func (s *Sender) Observe(commit engine.Commit) (never time.Time) {
	if hasNewWork(commit.Changes) {
		loop.Wake(s.work)
	}
	return never
}

// Run posts the outbox, in order, until the context ends.
func (s *Sender) Run(ctx context.Context, e *engine.Engine) {
	defer s.web.CloseIdleConnections()
	graceful, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	for failed := 0; ctx.Err() == nil; {
		var retry <-chan time.Time
		if err := s.sendOldest(graceful, e); err != nil {
			failed++
			retry = time.After(webhooks.Retries.After(failed))
		} else {
			failed = 0
		}
		select {
		case <-s.work: // also after each delivery, since that changes the outbox
		case <-retry:
		case <-ctx.Done():
		}
	}
}

func (s *Sender) sendOldest(ctx context.Context, e *engine.Engine) error {
	view := e.View()
	key, alert := outbox.First(view, "", "")
	if alert == nil {
		return nil
	}
	receiver := receivers.Get(view, "")
	failure := s.post(ctx, receiver, alert)
	if failure != nil && ctx.Err() != nil {
		return failure
	}
	return errors.Join(failure, e.UpdateUntilStored(ctx, func(tx *state.Tx) error {
		switch {
		case receivers.Get(tx, "") != receiver: // the new one gets the alert too
		case failure != nil:
			failures.Put(tx, "", describe(failure))
		default:
			failures.Delete(tx, "")
			outbox.Delete(tx, key)
		}
		return nil
	}))
}

// describe bounds an error, which may quote what the receiver sent.
func describe(failure error) string {
	const maxRunes = 300
	return strict.Shorten(strings.ToValidUTF8(failure.Error(), "\uFFFD"), maxRunes)
}

func (s *Sender) post(ctx context.Context, receiver *Receiver, alert *api.Alert) error {
	to, err := receiver.open(s.vault)
	if err != nil {
		return err
	}
	body, err := json.Marshal(alert)
	if err != nil {
		return err
	}
	return s.web.Post(ctx, to.URL, [][]byte{to.Key}, webhooks.Message{ID: alert.ID, Name: "the alert", Body: body})
}

// Test posts an alert at once, ahead of any that wait. If that works, so may they.
func (s *Sender) Test(ctx context.Context, v state.View) (api.Alert, error) {
	alert := api.Alert{
		ID: state.RandomID(), Type: api.AlertTest, Time: time.Now().UTC(), Cluster: v.Cluster().ID,
		Text: "Zero: this is a test, and alerts arrive here.",
	}
	receiver := receivers.Get(v, "")
	if receiver == nil {
		return alert, errNoReceiver
	}
	if err := s.post(ctx, receiver, &alert); err != nil {
		return alert, api.Errorf(api.Conflict, "the test of %s failed: %s", receiver.Origin, describe(err))
	}
	loop.Wake(s.work)
	return alert, nil
}
