package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// floodMiB is three times what control may hold for a session or for strangers, since Go frees garbage only once its heap has doubled.
const floodMiB = 768

func TestANodesReportsCostControlBoundedMemory(t *testing.T) {
	z := start(t)
	before := z.PID(lab.Control)
	capMemory(t, before, floodMiB)
	node, err := z.Enlist(t.Context(), link.Join{Secret: z.JoinSecret(), Name: "wild"})
	equal(t, "the error of joining", err, nil)
	// The first two would take gigabytes.
	for _, report := range []struct{ start, piece string }{
		{`{"pods":[`, strings.Repeat("{},", 1<<18)},
		{`{"pods":[`, `{"life":{"events":[` + strings.Repeat("{},", 1<<15) + "{}]}},"},
		{`{"pods":[{"reason":"`, strings.Repeat("x", 1<<20)},
	} {
		conn, err := node.Dial(t.Context(), link.SessionPath)
		equal(t, "the error of dialling", err, nil)
		ended := conn.CloseRead(t.Context())
		out, err := conn.Writer(ended, websocket.MessageText)
		for text, sent := report.start, 0; err == nil && sent < 240<<20; text, sent = report.piece, sent+len(text) {
			_, err = io.WriteString(out, text)
		}
		if _ = conn.CloseNow(); err == nil {
			t.Errorf("control reads on in %s%.30s", report.start, report.piece)
		}
	}
	equal(t, "the other node", lab.Call(z, api.GetNode, client.At("dev"), api.None{}).Name, "dev")
	equal(t, "control's process", z.PID(lab.Control), before)
}

func TestStrangersCostControlBoundedMemory(t *testing.T) {
	z := start(t)
	before := z.PID(lab.Control)
	capMemory(t, before, floodMiB)
	// Short headers cost the most, and these connections' would come to twice the cap.
	var headers strings.Builder
	for i := range 25_000 {
		fmt.Fprintf(&headers, "%x:a\r\n", i)
	}
	for range 600 {
		conn, err := z.Host.Dial(t.Context(), "tcp", strings.TrimPrefix(z.Client.URL(), "https://"))
		equal(t, "the error of dialling", err, nil)
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(lab.Patience))
		_, _ = io.WriteString(tls.Client(conn, &tls.Config{InsecureSkipVerify: true}), "GET / HTTP/1.1\r\n"+headers.String())
	}
	equal(t, "a new client's exit code", z.CLI("node", "list").Code, 0)
	equal(t, "control's process", z.PID(lab.Control), before)
}
