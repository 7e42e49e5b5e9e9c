package ingress

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/zero/zero/internal/loop"
)

const (
	// maxTries bounds the units that one request is offered to in a row.
	maxTries = 4
	// retryHeld is how often a held request tries a unit that should take connections, and does not yet.
	retryHeld = 50 * time.Millisecond
)

// dispatch tries another unit only where that cannot do a request's work twice.
func (e *exchange) dispatch(r *http.Request) (*http.Response, error) {
	s, repeated := e.route.service, false
	if s.watched.Load() {
		loop.Wake(e.proxy.requested)
	}
	for tries, now := 1, e.began; ; tries, now = tries+1, time.Now() {
		var changed <-chan struct{}
		e.picked, changed = s.acquire(e.route.Port, e.key, now)
		err, again := error(errNoUnit), (<-chan time.Time)(nil)
		if e.picked.unit != nil {
			e.awaited = true
			var response *http.Response
			response, err = e.picked.backend.roundTrip(r, e.upload, e.route.H2C, e.hint)
			if err == nil {
				e.noteStream(response)
				return response, nil
			}
			_, unsent := errors.AsType[dialError](err)
			e.release(unsent && r.Context().Err() == nil)
			_, unanswered := errors.AsType[unansweredError](err)
			if unanswered && !repeated && isRepeatable(r, e.upload) {
				repeated = true
				continue
			}
			if !unsent || r.Context().Err() != nil {
				return nil, err
			}
			if tries < maxTries && e.key == "" {
				continue
			}
			again = time.After(retryHeld)
		}
		if changed == nil || !e.hold(changed, again) {
			return nil, err
		}
	}
}

// hold waits for a reason to try again, and reports whether one came in time.
func (e *exchange) hold(changed <-chan struct{}, again <-chan time.Time) bool {
	e.route.service.countHeld(e.named, +1)
	defer e.route.service.countHeld(e.named, -1)
	loop.Wake(e.proxy.holding)
	select {
	case <-changed:
	case <-again:
	case <-time.After(e.proxy.config.Limits.Hold - time.Since(e.began)):
		return false
	case <-e.request.Context().Done():
		return false
	}
	return true
}

// noteStream lets a unit stop without waiting for an answer that has no end.
func (e *exchange) noteStream(response *http.Response) {
	if response.StatusCode == http.StatusSwitchingProtocols || isEventStream(response) {
		e.stopAwaiting()
	}
}

func isEventStream(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
}

func (e *exchange) stopAwaiting() {
	if e.awaited {
		e.awaited = false
		e.picked.unfinished.Add(-1)
	}
}

func (e *exchange) release(unreachable bool) {
	if e.picked.unit != nil {
		e.stopAwaiting()
		e.route.service.release(e.picked.unit, unreachable)
		e.picked = pick{}
	}
}

// isRepeatable reports whether a request that may have reached a pod can be sent again.
func isRepeatable(r *http.Request, body *upload) bool {
	return isSafe(r.Method) && !body.streams() && r.Context().Err() == nil
}

// isSafe reports whether HTTP defines a method as one that only reads.
func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || method == http.MethodTrace
}
