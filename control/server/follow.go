package server

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	maxPage        = 1000
	maxWaitSeconds = 120
	// heartbeat keeps a quiet stream's connection in use. Its reader may take four of them over a write.
	heartbeat = 15 * time.Second
)

// await calls look at once and after each change, until it reports true or the time is up.
func await(c call, changed <-chan struct{}, wait time.Duration, look func() (done bool)) {
	c.turn.End()
	ctx, cancel := context.WithTimeout(c.Context(), wait)
	defer cancel()
	for !look() && ctx.Err() == nil {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (c call) wantsStream() bool {
	return strings.Contains(c.Header.Get("Accept"), "text/event-stream")
}

// pages is a list that grows, which a caller can follow by long polls or as a stream.
type pages[Page any] struct {
	changed <-chan struct{}
	// read gives the next page, and whether that has anything.
	read func() (_ Page, news bool, _ error)
	// send adds a page to a stream's text. The first is sent at once, even if it is empty.
	send func(text *bytes.Buffer, page Page) error
}

// serve answers with a stream if the call asks for one, and otherwise with a page that is empty only once the wait is over.
func (p pages[Page]) serve(s *Server, c call, wait time.Duration) error {
	next := func(wait time.Duration) (page Page, err error) {
		await(c, p.changed, wait, func() (news bool) {
			page, news, err = p.read()
			return news || err != nil
		})
		if refusal := s.authorizeAgain(c); refusal != nil {
			return page, refusal
		}
		return page, err
	}
	if !c.wantsStream() {
		page, err := next(wait)
		if err == nil {
			answer(c.w, http.StatusOK, page)
		}
		return err
	}
	return stream(c, func(wait time.Duration, text *bytes.Buffer) error {
		page, err := next(wait)
		if err != nil {
			return err
		}
		return p.send(text, page)
	})
}

// stream answers with server-sent events, which next adds to a text once there are some or a wait is over.
// Only its first error is the answer. Any later one only ends the stream: the reader gets it when it reconnects.
func stream(c call, next func(wait time.Duration, text *bytes.Buffer) error) error {
	var text bytes.Buffer
	if err := next(0, &text); err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "text/event-stream")
	connection := http.NewResponseController(c.w)
	for {
		if text.Len() == 0 {
			text.WriteString(":\n\n")
		}
		_ = connection.SetWriteDeadline(time.Now().Add(4 * heartbeat))
		_, err := text.WriteTo(c.w)
		if err != nil || connection.Flush() != nil || next(heartbeat, &text) != nil || c.Context().Err() != nil {
			return nil
		}
	}
}

func addMessage[T any](text *bytes.Buffer, id string, data *T) error {
	fmt.Fprintf(text, "id: %s\ndata: ", id)
	err := json.MarshalWrite(text, data, json.Deterministic(true))
	text.WriteString("\n\n")
	return err
}
