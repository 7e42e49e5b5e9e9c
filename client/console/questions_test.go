package console

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestAnActionWhoseAnswerIsLostIsNotCalledUndone(t *testing.T) {
	s := serve(t, admin)
	s.fake.instead.Store(api.StartRun.Name, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	response := s.request(http.MethodPost, "/-/act/workloads/shop/report/run", keyHeader, s.guard.key)
	text := string(must.Get(io.ReadAll(response.Body)))
	if response.StatusCode == http.StatusOK || !strings.Contains(text, "not known whether this was done") {
		t.Errorf("got %d: %s", response.StatusCode, text)
	}
}

func TestAPlanThatNeverComesIsSaidToBeAwaited(t *testing.T) {
	s := serve(t, admin)
	s.fake.instead.Store(api.PlanRollback.Name, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that its caller has left
		<-r.Context().Done()
	})
	if html := s.view("/workloads/shop/web/rollback/1"); !strings.Contains(html, "Waiting for control") {
		t.Errorf("got %s", html)
	}
}
