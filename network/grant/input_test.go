package grant

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/link"
)

func TestAGatewayHangsUpOnAnEndlessGreeting(t *testing.T) {
	var gateway Relay
	if err := gateway.Apply(State{Version: Version, Served: []Served{{GrantEnd: end("a", "db", "b", "shop")}}}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = gateway.Apply(State{Version: Version}) }()
	// A full record of TLS, which starts a greeting of 16 MiB.
	record := append([]byte{22, 3, 1, 0x40, 0, 1, 0xff, 0xff, 0xff}, make([]byte, 0x4000-4)...)
	for name, piece := range map[string][]byte{"TLS": record, "something else": bytes.Repeat([]byte("["), 1<<16)} {
		conn := must.Get(net.Dial("tcp", fmt.Sprint("127.0.0.1:", link.GrantPort)))
		_ = conn.SetDeadline(time.Now().Add(openTimeout))
		var err error
		for sent := 0; err == nil && sent < 64<<20; sent += len(piece) {
			_, err = conn.Write(piece)
		}
		conn.Close()
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the gateway goes on taking %s: %v", name, err)
		}
	}
}
