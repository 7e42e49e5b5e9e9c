package server

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

type openConnection struct{}

func (openConnection) OnClose(func()) bool { return true }

func errorOf[Out any](handle func(call, api.None) (Out, error)) func(call) error {
	return func(c call) error {
		_, err := handle(c, api.None{})
		return err
	}
}

// The server has no state and no store, so a handler that starts its work without a turn panics.
func TestACostlyReadWaitsForItsTurnBeforeItReads(t *testing.T) {
	limits := throttle.New(throttle.Limits{Rate: 1, Connections: 1, Turns: [...]int{1, 1, 1}})
	turn := func() *throttle.Turn {
		return must.Get(limits.Hold(openConnection{}, throttle.Caller{Token: "viewer"}, time.Now()))
	}
	must.Do(t, turn().Take(t.Context(), throttle.Compute))
	must.Do(t, turn().Take(t.Context(), throttle.Transfer))
	gone, leave := context.WithCancel(t.Context())
	leave()
	s := new(Server)
	for name, handle := range map[string]func(call) error{
		"listAudit": errorOf(s.listAudit), "listRevisions": errorOf(s.listRevisions), "listOperations": errorOf(s.listOperations),
		"listProblems": errorOf(s.listProblems), "nodeUsage": errorOf(s.nodeUsage),
	} {
		err := handle(call{Request: httptest.NewRequestWithContext(gone, http.MethodGet, "/", nil), turn: turn()})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, and want it to wait until its caller leaves", name, err)
		}
	}
}
