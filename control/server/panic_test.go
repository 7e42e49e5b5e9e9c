package server

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"
)

func TestAHandlersPanicIsLoggedUnlessItIsAnAbort(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	for cause, wantLogged := range map[error]bool{errors.New("a bug"): true, http.ErrAbortHandler: false} {
		log.Reset()
		var passedOn error
		func() {
			defer func() { passedOn, _ = recover().(error) }()
			defer logPanic("GET /v1/nodes")
			panic(cause)
		}()
		if logged := strings.Contains(log.String(), "a bug"); logged != wantLogged || logged != (log.Len() > 0) {
			t.Errorf("for %q the log has %q", cause, &log)
		}
		if !errors.Is(passedOn, http.ErrAbortHandler) {
			t.Errorf("for %q the server got %v, and would not abort the answer", cause, passedOn)
		}
	}
}
