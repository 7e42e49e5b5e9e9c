package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

// floodMiB is three times what control may hold for a session or before a login, since Go frees garbage only once its heap has doubled.
const floodMiB = 768

// flood starts a report, and repeats a piece of it until its session ends.
func flood(t *testing.T, node *client.Client, start, piece string) error {
	conn, err := node.Dial(t.Context(), link.SessionPath)
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseNow() }()
	go func() {
		for err := error(nil); err == nil; {
			_, _, err = conn.Read(t.Context())
		}
	}()
	out, err := conn.Writer(t.Context(), websocket.MessageText)
	for text := start; err == nil; text = piece {
		_, err = io.WriteString(out, text)
	}
	return err
}

func TestANodesReportsCostControlBoundedMemory(t *testing.T) {
	z := start(t)
	before := z.PID(lab.Control)
	capMemory(t, before, floodMiB)
	node, err := z.JoinWithoutAgent(t.Context(), link.Join{Secret: z.JoinSecret(), Name: "wild"})
	equal(t, "the error of joining", err, nil)
	// The first two would take gigabytes.
	for _, report := range []struct{ start, piece string }{
		{`{"pods":[`, strings.Repeat("{},", 1<<18)},
		{`{"pods":[`, `{"life":{"events":[` + strings.Repeat("{},", 1<<15) + "{}]}},"},
		{`{"pods":[{"reason":"`, strings.Repeat("x", 1<<20)},
	} {
		refusals := func() int { return strings.Count(z.Output(), "a report may take") }
		earlier := refusals()
		z.Eventually(func() error { // on a busy machine a late pong may end the session first
			if refusals() > earlier {
				return nil
			}
			return fmt.Errorf("control has not refused %s%.30s: %w", report.start, report.piece, flood(t, node, report.start, report.piece))
		})
	}
	equal(t, "a client's exit code", z.CLI("node", "list").Code, 0)
	equal(t, "control's process", z.PID(lab.Control), before)
}

func TestUnauthenticatedConnectionsCostControlBoundedMemory(t *testing.T) {
	z := start(t)
	before := z.PID(lab.Control)
	capMemory(t, before, floodMiB)
	// Short headers cost the most, and these connections' would come to more than the cap.
	var headers strings.Builder
	for i := range 25_000 {
		fmt.Fprintf(&headers, "%x:a\r\n", i)
	}
	for range 400 {
		conn, err := z.Host.Dial(t.Context(), "tcp", strings.TrimPrefix(z.Client.URL(), "https://"))
		equal(t, "the error of dialling", err, nil)
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(lab.Timeout))
		_, _ = io.WriteString(tls.Client(conn, &tls.Config{InsecureSkipVerify: true}), "GET / HTTP/1.1\r\n"+headers.String())
	}
	equal(t, "a new client's exit code", z.CLI("node", "list").Code, 0)
	equal(t, "control's process", z.PID(lab.Control), before)
}
