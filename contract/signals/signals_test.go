package signals

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

type folder struct {
	*testing.T
	*Inbox
}

func watch(t *testing.T, w *Watcher, dir string) folder {
	f := folder{t, must.Get(w.Watch(dir))}
	t.Cleanup(f.Close)
	return f
}

func newWatcher(t *testing.T) *Watcher {
	w := must.Get(NewWatcher())
	t.Cleanup(w.Close)
	return w
}

// write takes files as NAME or NAME=TEXT.
func write(dir string, files ...string) {
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		must.Get(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
}

func (f folder) expect(want string) {
	f.Helper()
	var words []string
	must.Get(0, f.Take(func(received []unit.SignalRequest) error {
		for _, request := range received {
			words = append(words, string(request.Signal)+map[unit.Signal]string{
				unit.Accepting: fmt.Sprint("=", request.Accepting), unit.Release: fmt.Sprint("=", request.Generation),
			}[request.Signal])
		}
		return nil
	}))
	if got := strings.Join(words, " "); got != want {
		f.Fatalf("got %q, want %q", got, want)
	}
}

func TestFilesCountOnceAndInOrder(t *testing.T) {
	f := watch(t, newWatcher(t), t.TempDir())
	f.expect("")
	write(f.dir, "busy", "idle", "other", "accepting=false\n", `release={"id": "a", "generation": 3}`, "ready")
	<-f.Written()
	f.expect("busy idle accepting=false release=3 ready")
	f.expect("")
	write(f.dir, "idle", "busy", "idle", "accepting", "release")
	f.expect("busy idle accepting=true")
	write(f.dir, "shutdown")
	f.Clear()
	f.expect("")
}

func TestAFileCountsOnlyOnceItIsWhole(t *testing.T) {
	f := watch(t, newWatcher(t), t.TempDir())
	f.expect("")
	write(f.dir, "accepting=false")
	// This writer has the file open while it is taken and removed.
	late := must.Get(os.OpenFile(f.path(unit.Accepting), os.O_WRONLY, 0))
	f.expect("accepting=false")
	must.Get(0, late.Truncate(0))
	f.expect("")
	must.Get(late.WriteString("true"))
	late.Close()
	f.expect("accepting=true")
}

func TestFilesWrittenUnseenCountAndBusyWinsATie(t *testing.T) {
	dir, w := t.TempDir(), newWatcher(t)
	write(dir, "busy")
	must.Get(0, os.Link(filepath.Join(dir, "busy"), filepath.Join(dir, "idle"))) // one file has one time
	first := watch(t, w, dir)
	_ = first.Take(func([]unit.SignalRequest) error { return errors.New("the journal is full") })
	first.Close()
	watch(t, w, dir).expect("idle busy")
}

func TestOddFilesAreNoSignals(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	write(elsewhere, "target=false")
	must.Get(0, errors.Join(os.Symlink(elsewhere+"/target", dir+"/accepting"), unix.Mkfifo(dir+"/release", 0o666),
		os.Mkdir(dir+"/shutdown", 0o777)))
	f := watch(t, newWatcher(t), dir)
	f.expect("")
	write(dir, "accepting=false"+strings.Repeat(" ", MaxBytes), "release=-1", "labels={}"+strings.Repeat(" ", MaxBytes))
	f.expect("")
	if _, err := os.Stat(elsewhere + "/target"); err != nil {
		t.Fatal(err)
	}
}

func TestAFloodCostsNeitherItsLastWordNorAnothersOrder(t *testing.T) {
	w := newWatcher(t)
	wild, calm := watch(t, w, t.TempDir()), watch(t, w, t.TempDir())
	wild.expect("")
	calm.expect("")
	for range 20 * floodEvents {
		write(wild.dir, "a", "b")
	}
	write(calm.dir, "busy", "idle")
	write(wild.dir, "ready")
	calm.expect("busy idle")
	wild.expect("ready")
}

func TestTheSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	received := make(chan unit.SignalRequest, 1)
	socket := must.Get(Serve(path, unit.SignalResponse{}, func(_ context.Context, request unit.SignalRequest) (unit.SignalResponse, error) {
		received <- request
		return unit.SignalResponse{}, nil
	}))
	defer socket.Close()
	for range maxConnections - 2 {
		defer must.Get(net.Dial("unix", path)).Close() // they say nothing
	}
	web := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", path)
	}}}
	call := func(method, path, body string) (int, string) {
		response := must.Get(web.Do(must.Get(http.NewRequest(method, "http://zaroz"+path, strings.NewReader(body)))))
		defer response.Body.Close()
		return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
	}
	for body, accepting := range map[string]bool{"": true, "{}": true, `{"accepting": false, "later": 1}`: false, "false": false} {
		if status, answer := call("POST", "/signals/accepting", body); status != 200 || (<-received).Accepting != accepting {
			t.Errorf("%q: %d %s", body, status, answer)
		}
	}
	for request, want := range map[[3]string]int{
		{"POST", "/signals/accepting", `{"accepting": null}`}: 400, {"POST", "/signals/release", ""}: 400,
		{"GET", "/state?after=x", ""}:  400,
		{"POST", "/signals/other", ""}: 404, {"GET", "/signals/busy", ""}: 404,
		{"POST", "/signals/busy", strings.Repeat(" ", MaxBytes+1)}: 413,
	} {
		if status, answer := call(request[0], request[1], request[2]); status != want || unit.Validate(1, "error", []byte(answer)) != nil {
			t.Errorf("%.60q: %d %s", request, status, answer)
		}
	}
	version := socket.Publish(unit.SignalResponse{}).Version
	go socket.Publish(unit.SignalResponse{Busy: true})
	if _, answer := call("GET", fmt.Sprint("/state?after=", version), ""); !strings.Contains(answer, `"busy":true`) ||
		!strings.Contains(answer, fmt.Sprint(version+1)) {
		t.Errorf("after a change: %s", answer)
	}
}

func TestALargeStateMakesEachSignalCountForMore(t *testing.T) {
	var large unit.SignalResponse
	large.Counters = &unit.CountersFile{Callers: []unit.Caller{{UserData: make([]byte, 9*surchargeBytes)}}}
	s := &Socket{limiter: rate.NewLimiter(rate.Every(time.Hour), perSecond)}
	s.state.Store(&published{SignalResponse: large})
	must.Get(s.answer(httptest.NewRequest(http.MethodGet, "/state?after=1", nil)))
	if spent := perSecond - int(s.limiter.Tokens()); spent != 10 {
		t.Errorf("a request counts as %d", spent)
	}

	f := watch(t, newWatcher(t), t.TempDir())
	f.Charge(&large)
	f.watcher.mu.Lock()
	defer f.watcher.mu.Unlock()
	now := time.Now()
	for range floodEvents/10 + 1 {
		f.watcher.meter(f.Inbox, now)
	}
	if f.id != 0 {
		t.Error("a tenth of the usual writes is no flood")
	}
}
