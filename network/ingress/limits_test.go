package ingress

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

func awaitClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	must.Do(t, conn.SetReadDeadline(time.Now().Add(lab.Timeout)))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection is still open")
	}
}

func TestSlowAndOversizedRequestsAreEnded(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Limits.Header = 50 * time.Millisecond })
	slow := r.dial()
	_, _ = io.WriteString(slow, "GET / HTTP/1.1\r\nHo") // it may be closed already
	awaitClosed(t, slow)

	r = newRig(t, func(c *Config) { c.Limits.Stall = 2 * time.Second })
	r.route("a", Route{}, pod(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	starts(t, r.raw("GET / HTTP/1.1\r\nHost: a.lab.test\r\nX: "+strings.Repeat("x", 70<<10)+"\r\n\r\n"), "431")
	starts(t, r.raw("POST / HTTP/1.1\r\nHost: a.lab.test\r\nTransfer-Encoding: chunked\r\n\r\nnonsense\r\n"), "400")
	var callers sync.WaitGroup
	for _, length := range []string{"9", "9999999"} {
		callers.Go(func() {
			starts(t, r.raw("POST / HTTP/1.1\r\nHost: a.lab.test\r\nContent-Length: "+length+"\r\n\r\nx"), "408")
		})
	}
	for _, scheme := range []string{"http", "https"} {
		ended := make(chan struct{})
		r.route(scheme, Route{TLS: scheme == "https"}, pod(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, rand.Reader)
			close(ended)
		}))
		callers.Go(func() {
			unread := must.Get(r.client().Get(scheme + "://" + scheme + ".lab.test/"))
			defer unread.Body.Close()
			<-ended
		})
	}
	callers.Wait()
}

func TestAFloodOfOneServiceOrOfSilentConnectionsLeavesOthersServed(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Limits.Connections, c.Limits.ServiceRequests, c.Limits.Header = 8, 2, time.Hour })
	entered := make(chan struct{}, 2)
	r.route("busy", Route{}, pod(t, func(_ http.ResponseWriter, r *http.Request) {
		entered <- struct{}{}
		<-r.Context().Done()
	}))
	r.route("other", Route{}, says(t, "other"))
	for range 2 {
		must.Get(io.WriteString(r.dial(), "GET / HTTP/1.1\r\nHost: busy.lab.test\r\n\r\n"))
		<-entered
	}
	first := r.dial()
	for range 50 {
		r.dial()
	}
	awaitClosed(t, first)
	starts(t, r.get("http://other.lab.test/"), "200 other")
	starts(t, r.get("http://busy.lab.test/"), "503 The service has too many")

	r = newRig(t, func(c *Config) { c.Limits.ClientConnections, c.Limits.Header = 1, time.Hour })
	r.dial()
	awaitClosed(t, r.dial())
}

func TestAPodsMalformedAnswerIsABadGateway(t *testing.T) {
	r := newRig(t)
	for answer, want := range map[string]string{
		"nonsense\r\n\r\n": "502", "HTTP/1.1 099 Low\r\n\r\n": "502", "HTTP/1.1 101 Unasked\r\n\r\n": "502",
		strings.Repeat("HTTP/1.1 102 Soon\r\n\r\n", 99): "502", "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 1<<20) + "\r\n\r\n": "502",
		"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 999 Odd\r\n\r\nlast": "999 last",
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut":        "cut short",
	} {
		r.route("a", Route{}, rawPod(t, func(conn net.Conn, _ *http.Request) { _, _ = io.WriteString(conn, answer) }))
		got := r.get("http://a.lab.test/")
		if strings.Contains(got, "EOF") {
			got = "cut short"
		}
		starts(t, got, want)
	}
}
