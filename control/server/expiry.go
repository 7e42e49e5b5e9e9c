package server

import (
	"context"
	"time"

	"github.com/zero/zero/schemas/api"
)

const (
	// unwatched is how long a call runs before its token is watched, which spares most calls the cost.
	unwatched = 100 * time.Millisecond
	// principalCheck is how often a principal is looked at again, since it also ends with its pod or workload.
	principalCheck = time.Second
)

// whileAuthorized handles a call under a context that ends when its token does. A call that fails of that says so.
func (s *Server) whileAuthorized(c call, handle func(call) error) error {
	ctx, cancel := context.WithCancelCause(c.Context())
	defer cancel(nil)
	watched := c
	watched.Request = c.WithContext(ctx)
	defer time.AfterFunc(unwatched, func() { cancel(s.awaitRefusal(watched)) }).Stop()
	err := handle(watched)
	if err != nil && ctx.Err() != nil && c.Context().Err() == nil {
		return context.Cause(ctx)
	}
	return err
}

// awaitRefusal returns once the call's token would be refused, or the call is over.
func (s *Server) awaitRefusal(c call) error {
	changed, stop := s.Changes.Watch(api.Object{Kind: api.KindToken, Name: c.token.Name})
	defer stop()
	for c.Context().Err() == nil {
		if err := s.authorizeAgain(c); err != nil {
			return err
		}
		var due <-chan time.Time
		if left := time.Until(c.token.ExpiresAt); c.token.Principal != "" {
			due = time.After(min(left, principalCheck))
		} else if !c.token.ExpiresAt.IsZero() {
			due = time.After(left)
		}
		select {
		case <-changed:
		case <-due:
		case <-c.Context().Done():
		}
	}
	return nil
}

// authorizeAgain follows a wait, so that a token learns nothing of what came after its end.
func (s *Server) authorizeAgain(c call) error {
	if _, err := s.authorize(c.needs, c.Request); err != nil {
		return err
	}
	return c.checkUnchanged(s.Engine.View())
}
