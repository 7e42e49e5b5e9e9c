package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/events"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

const (
	maxPage = 1000
	// heartbeat keeps a quiet stream's connection in use. Its reader may take four of them over a write.
	heartbeat = 15 * time.Second
)

func (c call) path() string { return state.WorkloadPath(c.PathValue("namespace"), c.PathValue("name")) }

func (s *Server) listEvents(c call) error {
	query := c.query()
	if resume := c.Header.Get("Last-Event-ID"); resume != "" { // a reconnecting EventSource repeats its first URL
		query.Set("after", resume)
	}
	after, limit := query.number("after", events.Oldest, 0, math.MaxInt>>1), query.number("limit", maxPage, 1, maxPage)
	patience := time.Duration(query.number("wait_seconds", 0, 0, 120)) * time.Second
	if err := query.err(); err != nil {
		return err
	}
	changed, stop := s.Engine.Watch(c.path())
	defer stop()
	if strings.Contains(c.Header.Get("Accept"), "text/event-stream") {
		return s.streamEvents(c, after, changed)
	}
	page, err := s.awaitEvents(c, after, limit, changed, patience)
	err = cmp.Or(s.authorizeAgain(c), err)
	if err == nil {
		answer(c.w, api.ListEvents.Status, page)
	}
	return err
}

// awaitEvents gives a page, which is empty only once the patience is spent.
func (s *Server) awaitEvents(c call, after, limit int, changed <-chan struct{}, patience time.Duration) (api.Events, error) {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	for {
		page, err := events.Reader{Engine: s.Engine, Store: s.Store}.Read(c.PathValue("namespace"), c.PathValue("name"), after, limit)
		if err != nil || len(page.Events) > 0 || ctx.Err() != nil {
			return page, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// streamEvents ends, with no word, on anything that reconnecting will put into words: a dead token, a deleted workload, a dropped event.
func (s *Server) streamEvents(c call, after int, changed <-chan struct{}) error {
	page, err := s.awaitEvents(c, after, maxPage, changed, 0)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "text/event-stream")
	connection := http.NewResponseController(c.w)
	for err == nil && c.Context().Err() == nil {
		var text bytes.Buffer
		if len(page.Events) == 0 {
			after = page.Latest
			text.WriteString(":\n\n")
		}
		for _, event := range page.Events {
			after = event.Sequence
			fmt.Fprintf(&text, "id: %d\ndata: ", after)
			if err := json.MarshalWrite(&text, &event, json.Deterministic(true)); err != nil {
				panic(http.ErrAbortHandler)
			}
			text.WriteString("\n\n")
		}
		_ = connection.SetWriteDeadline(time.Now().Add(4 * heartbeat))
		_, err = c.w.Write(text.Bytes())
		if err == nil {
			err = connection.Flush()
		}
		if err == nil {
			page, err = s.awaitEvents(c, after, maxPage, changed, heartbeat)
		}
		if err == nil {
			err = s.authorizeAgain(c)
		}
	}
	return nil
}

func (s *Server) resumeWebhooks(c call, _ api.None) (api.None, error) {
	return changeWorkload(s, c, func(cluster *state.State, w *state.Workload, _ state.Moment) (api.None, error) {
		log := cluster.Log(w.Namespace, w.Name)
		for _, hook := range log.Hooks {
			hook.Delivered = max(hook.Delivered, log.Dropped)
			cluster.SaveLog(log)
		}
		return api.None{}, nil
	})
}

// webhookFaults lists the webhooks of a spec whose deliveries would not be allowed.
func (s *Server) webhookFaults(prefix string, settings spec.Settings) (faults []strict.Fault) {
	for i, hook := range settings.Webhooks {
		if err := s.WebhookTargets.CheckURL(hook.URL); err != nil {
			faults = append(faults, strict.Fault{Field: strict.Index(prefix+"settings.webhooks", i) + ".url", Rule: "address",
				Message: err.Error()})
		}
	}
	return faults
}

// SweepEvents drops the events that have been kept for long enough.
func (s *Server) SweepEvents(ctx context.Context) {
	_ = s.Engine.Write(ctx, func(cluster *state.State, at state.Moment) error { // the engine logs a store that fails
		cluster.SweepLogs(at.Now)
		return nil
	})
}
