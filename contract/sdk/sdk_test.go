package sdk

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// later is a pod's directory as a later release of v1 might write it.
func later(t *testing.T) (dir string, write func(name, text string)) {
	dir = must.Get(os.MkdirTemp("/tmp", "sdk"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	write = func(name, text string) { must.Get(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644)) }
	must.Get(0, os.Mkdir(dir+"/credentials", 0o755))
	write("contract.json", `{"version": 1, "later": 1}`)
	write("unit.json", `{"namespace": "games", "later": 1}`)
	t.Setenv("ZAROZ_DIR", dir)
	return dir, write
}

// script gives its answers in turn, where "" is a connection that drops, and notes each request.
type script struct {
	sync.Mutex
	answers, requests []string
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.Lock()
	defer s.Unlock()
	body := must.Get(io.ReadAll(r.Body))
	s.requests = append(s.requests,
		strings.Join(strings.Fields(fmt.Sprintln(r.Method, r.URL, r.Header.Get("Authorization"), r.Header.Get(api.IdempotencyHeader),
			string(body))), " "))
	answer := s.answers[0]
	s.answers = s.answers[1:]
	if answer == "" {
		panic(http.ErrAbortHandler)
	}
	if strings.HasPrefix(answer, `{"error"`) {
		w.WriteHeader(http.StatusConflict)
	}
	fmt.Fprint(w, answer)
}

func (s *script) expect(t *testing.T, want ...string) {
	t.Helper()
	s.Lock()
	defer s.Unlock()
	if !slices.Equal(s.requests, want) {
		t.Errorf("got the requests\n%s\nwant\n%s", strings.Join(s.requests, "\n"), strings.Join(want, "\n"))
	}
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	_, write := later(t)
	if _, err := must.Get(Open()).Workload("arena"); !strings.Contains(fmt.Sprint(err), "principal") {
		t.Errorf("without a principal: %v", err)
	}
	write("contract.json", `{"version": 2}`)
	if _, err := Open(); !strings.Contains(fmt.Sprint(err), "contract_version") {
		t.Errorf("under another major: %v", err)
	}
	t.Setenv("ZAROZ_DIR", "")
	if _, err := Open(); !errors.Is(err, ErrNoContract) {
		t.Errorf("outside a pod: %v", err)
	}
}

func TestAUnitOutlastsItsAgentAndIgnoresWhatItDoesNotKnow(t *testing.T) {
	dir, _ := later(t)
	u := must.Get(Open())
	ended, end := context.WithCancel(t.Context())
	end()
	if _, err := u.Ready(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("with no agent and no time: %v", err)
	}
	agent := &script{answers: []string{
		"", `{"error": {"code": "unavailable"}}`, `{"ready": true, "later": {}}`,
		`{"version": 4}`, `{"version": 5, "allocation": {"generation": 2, "later": 1}}`,
		`{"error": {"code": "conflict", "message": "stopping", "later": 1}}`, `{}`,
	}}
	server := &http.Server{Handler: agent}
	go func() { _ = server.Serve(must.Get(net.Listen("unix", dir+"/signal.sock"))) }()
	defer server.Close()
	if !must.Get(u.Ready(t.Context())).Ready || must.Get(u.AwaitAllocation(t.Context())).Allocation.Generation != 2 {
		t.Error("an answer was not read")
	}
	if _, err := u.Busy(t.Context()); !api.Is(err, api.Conflict) {
		t.Errorf("a late busy gives %v", err)
	}
	must.Get(u.Shutdown(t.Context()))
	agent.expect(t, "POST /signals/ready", "POST /signals/ready", "POST /signals/ready", "GET /state", "GET /state?after=4",
		"POST /signals/busy", "POST /signals/shutdown")
}

func TestAnAllocationRepeatsItsKeyAndEachRequestReadsTheToken(t *testing.T) {
	_, write := later(t)
	control := &script{answers: []string{"", `{"id": "a", "later": 1}`, `{"events": [{"sequence": 8, "type": "unit.later"}]}`,
		`{"error": {"code": "gone"}}`}}
	server := httptest.NewServer(control)
	defer server.Close()
	t.Setenv("ZAROZ_API_URL", server.URL)
	arena := must.Get(must.Get(Open()).Workload("arena"))
	write("credentials/token", "first")
	must.Get(arena.Allocate(t.Context(), "", api.NewAllocation{}))
	write("credentials/token", "second")
	var seen []string
	for event, err := range arena.Events(t.Context(), 7) {
		seen = append(seen, fmt.Sprint(event.Sequence, api.Is(err, api.Gone)))
	}
	if fmt.Sprint(seen) != "[8 false 0 true]" {
		t.Errorf("the events were %v", seen)
	}
	const path = " /v1/namespaces/games/workloads/arena/"
	allocation := "POST" + path + "allocations Bearer first " + strings.Fields(control.requests[0])[4] + " {}"
	control.expect(t, allocation, allocation, "GET"+path+"units/events?wait_seconds=30&after=7 Bearer second",
		"GET"+path+"units/events?wait_seconds=30&after=8 Bearer second")
}

func TestEachCallFromOutsideTakesItsRoute(t *testing.T) {
	control := &script{answers: slices.Repeat([]string{"{}"}, 6)}
	server := httptest.NewTLSServer(control)
	defer server.Close()
	config := api.ClientConfig{URL: server.URL, Token: "t",
		CA: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))}
	w, ctx := must.Get(Connect(config, "n", "w")), t.Context()
	must.Get(w.Units(ctx))
	must.Get(w.Start(ctx, "k", api.UnitStart{}))
	must.Get(w.Stop(ctx, "k", api.UnitStop{}))
	must.Get(w.Update(ctx, "k", api.UnitChange{}))
	must.Get(w.Release(ctx, "k", api.UnitRelease{}))
	must.Get(0, w.Delete(ctx, "k"))
	if _, err := Connect(config, "n", "../other"); err == nil || !api.Is(w.Delete(ctx, ".."), api.Invalid) {
		t.Error("a name can lead to another route")
	}
	var want []string
	for _, route := range []api.Endpoint{api.ListUnits.Endpoint, api.StartUnit.Endpoint, api.StopUnit.Endpoint, api.UpdateUnit.Endpoint,
		api.ReleaseUnit.Endpoint, api.DeleteUnit.Endpoint} {
		line := route.Method + " " + strings.NewReplacer("{namespace}", "n", "{name}", "w", "{key}", "k").Replace(route.Path) + " Bearer t"
		if route.In != api.ListUnits.In {
			line += " {}"
		}
		want = append(want, line)
	}
	control.expect(t, want...)
}
