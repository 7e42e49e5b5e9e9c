// Package webhooks delivers events: in order, at least once, and signed as Standard Webhooks says.
package webhooks

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/changes"
	"github.com/zero/zero/control/events"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

const (
	deliveryTimeout = 15 * time.Second
	// pageSize is the most deliveries that are repeated when control is killed.
	pageSize = 100
	// SecretPrefix starts a secret in the standard's form.
	SecretPrefix = "whsec_"
)

// Retries is how long a receiver is left alone after failed deliveries.
var Retries = loop.Backoff{First: 250 * time.Millisecond, Max: time.Minute}

// Dispatcher delivers every webhook's events.
type Dispatcher struct {
	events.Reader
	Changes *changes.Stream
	Vault   *auth.Vault
	Targets Targets
}

// route is one webhook of one workload.
type route struct{ namespace, workload, url string }

// Run keeps a goroutine for each webhook until the context ends.
func (d Dispatcher) Run(ctx context.Context) {
	changed, stop := d.Changes.Watch(api.Object{Kind: api.KindWebhooks})
	defer stop()
	web, running := d.Targets.Client(), map[route]context.CancelFunc{}
	defer web.CloseIdleConnections()
	var following sync.WaitGroup
	defer following.Wait()
	for {
		wanted := d.routes()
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
				following.Go(func() { d.follow(ctx, web, r) })
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (d Dispatcher) routes() map[route]bool {
	routes := map[route]bool{}
	for _, log := range state.Logs.All(d.Engine.View()) {
		for _, hook := range log.Hooks {
			routes[route{log.Namespace, log.Workload, hook.URL}] = true
		}
	}
	return routes
}

// find gives the route's log, and its place among the log's webhooks or -1.
func (r route) find(v state.View) (*state.Log, int) {
	log := v.Log(r.namespace, r.workload)
	return log, log.HookIndex(r.url)
}

// follow delivers one webhook's events until the context ends.
func (d Dispatcher) follow(ctx context.Context, web Client, r route) {
	changed, stop := d.Changes.Watch(api.Object{Kind: api.KindWorkload, Namespace: r.namespace, Name: r.workload})
	defer stop()
	for failures := 0; ctx.Err() == nil; {
		delivered, err := d.round(ctx, web, r)
		if delivered > 0 {
			failures = 0
		}
		switch {
		case err != nil:
			failures++
			loop.Sleep(ctx, Retries.After(failures))
		case delivered == 0:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// round delivers a page of events up to the first that fails, and records how far it came.
func (d Dispatcher) round(ctx context.Context, web Client, r route) (delivered int, err error) {
	view := d.Engine.View()
	log, i := r.find(view)
	if i < 0 {
		return 0, nil
	}
	hook := log.Hooks[i]
	page, err := d.Read(r.namespace, r.workload, hook.Delivered, pageSize)
	if api.Is(err, api.Gone) || api.Is(err, api.NotFound) {
		_, err := d.Engine.Update(ctx, r.dropIfOrphaned) // else it is suspended, which its status shows
		return 0, err
	}
	if err != nil || len(page.Events) == 0 {
		return 0, err
	}
	keys, failure := d.keys(view.SecretVersion(r.namespace, hook.Secret, 0), hook.Secret)
	for failure == nil && delivered < len(page.Events) {
		failure = deliver(ctx, web, r.url, keys, page.Events[delivered])
		if failure == nil {
			delivered++
		}
	}
	_, err = d.Engine.Update(context.WithoutCancel(ctx), func(tx *state.Tx) error {
		r.advance(tx, hook.Delivered, delivered, failure)
		return nil
	})
	return delivered, errors.Join(failure, err)
}

// advance notes how many events were delivered after a sequence, unless the webhook has been moved meanwhile.
func (r route) advance(tx *state.Tx, after, delivered int, failure error) {
	log, i := r.find(tx.View)
	if i < 0 || log.Hooks[i].Delivered != after {
		return
	}
	if delivered > 0 {
		tx.UpdateLog(r.namespace, r.workload, func(g *record.Log) { g.Hooks[i].Delivered += delivered })
	}
	var noted state.DeliveryFailure
	if failure != nil {
		noted = state.DeliveryFailure{Reason: failure.Error(), At: tx.Now.UTC()}
	}
	tx.SetDeliveryFailure(r.namespace, r.workload, r.url, noted)
}

// dropIfOrphaned ends the webhook of a deleted workload, which has come as far as it can.
func (r route) dropIfOrphaned(tx *state.Tx) error {
	log, i := r.find(tx.View)
	if _, absent := tx.Workload(r.namespace, r.workload); absent != nil && i >= 0 &&
		(log.Hooks[i].Delivered == log.Last || log.Hooks[i].Delivered < log.Dropped) {
		tx.UpdateLog(r.namespace, r.workload, func(g *record.Log) { g.Hooks = slices.Delete(g.Hooks, i, i+1) })
	}
	return nil
}

func (d Dispatcher) keys(secret *record.Secret, name string) ([][]byte, error) {
	if secret == nil {
		return nil, fmt.Errorf("there is no secret %s to sign with; create it with `zero secret set`", name)
	}
	value, err := d.Vault.Open(secret.Identity(), secret.Sealed)
	if err != nil {
		return nil, err
	}
	return parseKeys(value, name)
}

// parseKeys reads a secret. The standard's form, whsec_ and base64, gives one key. Any other gives each that a receiver may make of it:
// its bytes, those without the white space around them, and what they decode to, since the standard's libraries need no prefix.
func parseKeys(value []byte, name string) ([][]byte, error) {
	trimmed := bytes.TrimSpace(value)
	encoded, standard := bytes.CutPrefix(trimmed, []byte(SecretPrefix))
	decoded, err := base64.StdEncoding.AppendDecode(nil, encoded)
	switch {
	case standard && err != nil:
		return nil, fmt.Errorf("the secret %s starts with whsec_, but what follows is not base64; set it again", name)
	case standard:
		return [][]byte{decoded}, nil
	}
	keys := [][]byte{value}
	if len(trimmed) > 0 && len(trimmed) < len(value) {
		keys = append(keys, trimmed)
	}
	if err == nil && len(decoded) > 0 {
		keys = append(keys, decoded)
	}
	return keys, nil
}

func deliver(ctx context.Context, web Client, target string, keys [][]byte, event unit.Event) error {
	body, err := json.Marshal(&event, json.Deterministic(true))
	if err != nil {
		return err
	}
	return web.Post(ctx, target, keys, Message{ID: event.ID, Name: fmt.Sprint("event ", event.Sequence), Body: body})
}
