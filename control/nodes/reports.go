package nodes

import (
	"context"

	"github.com/zero/zero/schemas/link"
)

const readAhead = 64

// inbound is a report, or else a mark that is closed once the reports before it are taken in.
type inbound struct {
	report *link.Report
	mark   chan struct{}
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
