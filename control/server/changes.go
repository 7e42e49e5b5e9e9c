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
	if c.wantsStream() {
		query.refuse("on a stream", "wait_seconds")
	}
	if err := query.err(); err != nil {
		return err
	}
	changed, stop := s.Changes.Watch(api.Object{})
	defer stop()
	cursor := cmp.Or(c.Header.Get("Last-Event-ID"), query.Get("after"))
	sent := ""
	return pages[api.Changes]{
		changed: changed,
		read: func() (api.Changes, bool, error) {
			page, err := s.Changes.Read(cursor, maxPage, func(object api.Object, inDeletedNamespace bool) bool {
				return c.seesChange(s.Engine.View(), object, inDeletedNamespace)
			})
			cursor = page.Cursor
			return page, len(page.Changes) > 0, err
		},
		send: func(text *bytes.Buffer, page api.Changes) error {
			if page.Cursor == sent { // one that has moved past hidden changes is sent, so that a quiet reader can still resume
				return nil
			}
			sent = page.Cursor
			return addMessage(text, page.Cursor, &page)
		},
	}.serve(s, c, wait)
}
