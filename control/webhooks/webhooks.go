// Package webhooks delivers events: in order, at least once, and signed as Standard Webhooks says.
package webhooks

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/events"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

const (
	deliveryTimeout = 15 * time.Second
	firstRetry      = 250 * time.Millisecond
	longestRetry    = time.Minute
	// pageSize is the most deliveries that are repeated when control is killed.
	pageSize = 100
)

// Dispatcher delivers every webhook's events.
type Dispatcher struct {
	events.Reader
	Vault   *auth.Vault
	Targets Targets
}

// route is one webhook of one workload.
type route struct{ namespace, workload, url string }

// Run keeps a goroutine for each webhook until the context ends.
func (c Dispatcher) Run(ctx context.Context) {
	changed, stop := c.Engine.Watch(state.HooksKey)
	defer stop()
	web, running := c.Targets.client(), map[route]context.CancelFunc{}
	defer web.CloseIdleConnections()
	var carrying sync.WaitGroup
	defer carrying.Wait()
	for {
		wanted := c.routes()
		for r, cancel := range running {
			if !wanted[r] {
				cancel()
				delete(running, r)
			}
		}
		for r := range wanted {
			if running[r] == nil {
				ctx, cancel := context.WithCancel(ctx)
				running[r] = cancel
				carrying.Go(func() { c.carry(ctx, web, r) })
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (c Dispatcher) routes() map[route]bool {
	routes := map[route]bool{}
	_ = c.Engine.Read(func(s *state.State) error { // a store that is read again wakes every watcher
		for _, log := range s.Logs {
			for _, hook := range log.Hooks {
				routes[route{log.Namespace, log.Workload, hook.URL}] = true
			}
		}
		return nil
	})
	return routes
}

func (r route) find(s *state.State) (*state.Log, *state.Hook) {
	log := s.Log(r.namespace, r.workload)
	if i := slices.IndexFunc(log.Hooks, func(hook *state.Hook) bool { return hook.URL == r.url }); i >= 0 {
		return log, log.Hooks[i]
	}
	return log, nil
}

func (c Dispatcher) carry(ctx context.Context, web *http.Client, r route) {
	changed, stop := c.Engine.Watch(state.WorkloadPath(r.namespace, r.workload))
	defer stop()
	for pause := firstRetry; ctx.Err() == nil; {
		delivered, err := c.round(ctx, web, r)
		if delivered > 0 {
			pause = firstRetry
		}
		switch {
		case err != nil:
			loop.Sleep(ctx, pause)
			pause = min(2*pause, longestRetry)
		case delivered == 0:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// round delivers a page of events up to the first that fails, and records how far it came.
func (c Dispatcher) round(ctx context.Context, web *http.Client, r route) (delivered int, err error) {
	var hook state.Hook
	var secret *state.Secret
	if err := c.Engine.Read(func(s *state.State) error {
		if _, found := r.find(s); found != nil {
			hook, secret = *found, s.Namespaces[r.namespace].Secret(found.Secret, 0)
		}
		return nil
	}); err != nil || hook.URL == "" {
		return 0, err
	}
	page, err := c.Read(r.namespace, r.workload, hook.Delivered, pageSize)
	if api.Is(err, api.Gone) || api.Is(err, api.NotFound) {
		return 0, c.Engine.Write(ctx, r.dropIfOrphaned) // else it is suspended, which its status shows
	}
	if err != nil || len(page.Events) == 0 {
		return 0, err
	}
	key, failure := c.key(secret, hook.Secret)
	for failure == nil && delivered < len(page.Events) {
		failure = deliver(ctx, web, r.url, key, page.Events[delivered])
		if failure == nil {
			delivered++
		}
	}
	return delivered, errors.Join(failure, c.Engine.Write(context.WithoutCancel(ctx), func(s *state.State, at state.Moment) error {
		if log, stored := r.find(s); stored != nil && stored.Delivered == hook.Delivered {
			stored.Delivered, stored.Failure, stored.FailedAt = hook.Delivered+delivered, "", (time.Time{})
			if failure != nil {
				stored.Failure, stored.FailedAt = failure.Error(), at.Now.UTC()
			}
			s.SaveLog(log)
		}
		return nil
	}))
}

// dropIfOrphaned ends the webhook of a deleted workload, which has come as far as it can.
func (r route) dropIfOrphaned(s *state.State, _ state.Moment) error {
	log, hook := r.find(s)
	if _, absent := s.Workload(r.namespace, r.workload); absent != nil && hook != nil &&
		(hook.Delivered == log.Last || hook.Delivered < log.Dropped) {
		s.SetHooks(log, slices.DeleteFunc(slices.Clone(log.Hooks), func(other *state.Hook) bool { return other == hook }))
	}
	return nil
}

func (c Dispatcher) key(secret *state.Secret, name string) ([]byte, error) {
	if secret == nil {
		return nil, fmt.Errorf("there is no secret %s to sign with; create it with `zero secret set`", name)
	}
	value, err := c.Vault.Open(secret.Identity(), secret.Sealed)
	if err != nil {
		return nil, err
	}
	return parseKey(value, name)
}

// parseKey takes a secret in the standard's form, whsec_ and base64, or else as it is.
func parseKey(value []byte, name string) (_ []byte, err error) {
	encoded, standard := bytes.CutPrefix(bytes.TrimSpace(value), []byte("whsec_"))
	if !standard {
		return value, nil
	}
	value, err = base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		return nil, fmt.Errorf("the secret %s starts with whsec_, but what follows is not base64; set it again", name)
	}
	return value, nil
}

func deliver(ctx context.Context, web *http.Client, target string, key []byte, event unit.Event) error {
	body, err := json.Marshal(&event, json.Deterministic(true))
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	timestamp, mac := strconv.FormatInt(time.Now().Unix(), 10), hmac.New(sha256.New, key)
	_, _ = fmt.Fprintf(mac, "%s.%s.%s", event.ID, timestamp, body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"zero"}, "Webhook-Id": {event.ID}, "Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
	response, err := web.Do(request)
	if call, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("event %d was not delivered: %w", event.Sequence, call.Err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered event %d with %d, and must answer with 2xx", event.Sequence, response.StatusCode)
	}
	return nil
}
