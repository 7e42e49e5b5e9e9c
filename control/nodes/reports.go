package nodes

import (
	"context"
	"time"

	"github.com/zero/zero/schemas/link"
)

const readAhead = 64

// inbound is a report, or else a mark that is closed once the reports before it are taken in.
type inbound struct {
	report *link.Report
	// bytes is what the report holds of the session's room.
	bytes int64
	mark  chan struct{}
}

func (s *session) receive(ctx context.Context) error {
	meter := newMeter(ctx, s.room)
	for {
		_, message, err := s.conn.Reader(ctx)
		if err != nil {
			return err
		}
		in, err := meter.decode(message)
		if err != nil {
			return err
		}
		in.report.Upgrade(s.protocol)
		s.heard.Store(new(time.Now()))
		select {
		case s.reports <- in:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// takeIn hands the engine all the reports that have been read, as one change.
func (s *session) takeIn(ctx context.Context) error {
	for {
		var batch []inbound
		select {
		case <-ctx.Done():
			return ctx.Err()
		case first := <-s.reports:
			batch = append(batch, first)
		}
		for range len(s.reports) {
			batch = append(batch, <-s.reports)
		}
		var reports []link.Report
		for _, in := range batch {
			if in.report != nil {
				reports = append(reports, *in.report)
			}
		}
		if len(reports) > 0 {
			if err := s.feed.Report(ctx, reports...); err != nil {
				return err
			}
		}
		for _, in := range batch {
			s.room.Release(in.bytes)
			if in.mark != nil {
				close(in.mark)
			}
		}
	}
}

// catchUp holds a pong back, so that it tells the node that its reports have been taken in.
func (s *session) catchUp(ctx context.Context, _ []byte) (pong bool) {
	mark := make(chan struct{})
	for unsent := s.reports; ; {
		select {
		case unsent <- inbound{mark: mark}:
			unsent = nil
		case <-mark:
			return true
		case <-ctx.Done():
			return false
		}
	}
}
