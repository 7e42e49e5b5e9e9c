package engine

import (
	"context"
	"net"
	"net/http"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

type auditKey struct{}

// Audited gives a request whose first Write that stores anything also records the entry, in the same commit.
func Audited(r *http.Request, entry api.AuditEntry) *http.Request {
	entry.From, _, _ = net.SplitHostPort(r.RemoteAddr)
	return r.WithContext(context.WithValue(r.Context(), auditKey{}, &entry))
}

// AuditEntry is the entry of an audited request's context, or nil. The request's change may add to it.
func AuditEntry(ctx context.Context) *api.AuditEntry {
	entry, _ := ctx.Value(auditKey{}).(*api.AuditEntry)
	return entry
}

func withAudit(ctx context.Context, change func(*state.State, state.Moment) error) func(*state.State, state.Moment) error {
	entry := AuditEntry(ctx)
	if entry == nil || entry.Sequence != 0 {
		return change
	}
	return func(s *state.State, at state.Moment) error {
		before := s.Writes()
		err := change(s, at)
		if err == nil && s.Writes() != before {
			s.Audit(entry, at.Now)
		}
		return err
	}
}

// Record adds an entry that goes with no change.
func (e *Engine) Record(ctx context.Context, entry api.AuditEntry) error {
	return e.Write(context.WithValue(ctx, auditKey{}, nil), func(s *state.State, at state.Moment) error {
		s.Audit(&entry, at.Now)
		return nil
	})
}
