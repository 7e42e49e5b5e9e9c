package lab

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// AlertReceiver takes alerts until its test ends.
type AlertReceiver struct {
	URL string
	// Down has it answer with 502, and keep nothing.
	Down atomic.Bool

	t     T
	taken chan delivery
}

type delivery struct {
	header http.Header
	body   []byte
}

// NewAlertReceiver serves on a listener.
func NewAlertReceiver(t T, listener net.Listener) *AlertReceiver {
	r := &AlertReceiver{t: t, taken: make(chan delivery, 1000)}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(r.take)}}
	server.Start()
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

func (r *AlertReceiver) take(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil || r.Down.Load() {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	r.taken <- delivery{request.Header, body}
}

// Next waits for an alert, which a secret must have signed.
func (r *AlertReceiver) Next(secret string) (alert api.Alert) {
	r.t.Helper()
	select {
	case d := <-r.taken:
		must.Do(r.t, must.Get(standardwebhooks.NewWebhook(secret)).Verify(d.body, d.header))
		must.Do(r.t, json.Unmarshal(d.body, &alert))
	case <-time.After(Timeout):
		r.t.Fatalf("no alert came")
	}
	return alert
}
