package server

import (
	"bytes"
	"cmp"
	"time"

	"github.com/zero/zero/schemas/api"
)

func (s *Server) listChanges(c call) error {
	query := c.query()
	wait := time.Duration(query.number("wait_seconds", 0, 0, maxWaitSeconds)) * time.Second
	if err := query.err(); err != nil {
		return err
	}
	changed, stop := s.Changes.Watch(api.Object{})
	defer stop()
	cursor := cmp.Or(c.Header.Get("Last-Event-ID"), query.Get("after"))
	next := func(wait time.Duration) (page api.Changes, err error) {
		await(c, changed, wait, func() bool {
			page, err = s.Changes.Read(cursor, maxPage)
			cursor = page.Cursor
			return err != nil || len(page.Changes) > 0
		})
		if refusal := s.authorizeAgain(c); refusal != nil {
			return page, refusal
		}
		return page, err
	}
	if !c.wantsStream() {
		page, err := next(wait)
		if err == nil {
			answer(c.w, api.ListChanges.Status, page)
		}
		return err
	}
	return stream(c, func(wait time.Duration, text *bytes.Buffer) error {
		page, err := next(wait)
		if err == nil && (len(page.Changes) > 0 || wait == 0) { // the first gives its cursor in any case
			return addMessage(text, page.Cursor, &page)
		}
		return err
	})
}
