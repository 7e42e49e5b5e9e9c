package server

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/events"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

func (s *Server) listEvents(c call) error {
	query := c.query()
	if resume := c.Header.Get("Last-Event-ID"); resume != "" { // a reconnecting EventSource repeats its first URL
		query.Set("after", resume)
	}
	after, limit := query.number("after", events.Oldest, 0, math.MaxInt>>1), query.number("limit", maxPage, 1, maxPage)
	wait := time.Duration(query.number("wait_seconds", 0, 0, maxWaitSeconds)) * time.Second
	if c.wantsStream() {
		query.refuse("on a stream", "limit", "wait_seconds")
	}
	if err := query.err(); err != nil {
		return err
	}
	changed, stop := s.watchWorkload(c)
	defer stop()
	return pages[api.Events]{
		changed: changed,
		read: func() (api.Events, bool, error) {
			page, err := events.Reader{Engine: s.Engine, Store: s.Store}.Read(c.PathValue("namespace"), c.PathValue("name"), after, limit)
			return page, len(page.Events) > 0, err
		},
		send: func(text *bytes.Buffer, page api.Events) error {
			after = page.Latest
			for _, event := range page.Events {
				after = event.Sequence
				if err := addMessage(text, strconv.Itoa(after), &event); err != nil {
					return err
				}
			}
			return nil
		},
	}.serve(s, c, wait)
}

func (s *Server) resumeWebhooks(c call, _ api.None) (api.None, error) {
	_, err := s.updateWorkload(c, func(tx *state.Tx, w *state.Workload) error {
		commands.ResumeWebhooks(tx, w)
		return nil
	})
	return api.None{}, err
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
