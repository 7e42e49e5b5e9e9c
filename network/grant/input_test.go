package grant

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/zero/zero/schemas/link"
)

func TestAGatewayHangsUpOnAnEndlessOrSlowGreeting(t *testing.T) {
	var gateway Relay
	if err := gateway.Apply(State{Version: Version, Served: []Served{{GrantEnd: end("a", "db", "b", "shop")}}}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = gateway.Apply(State{Version: Version}) }()
	// A full record of TLS, which starts a greeting of 16 MiB.
	record := append([]byte{22, 3, 1, 0x40, 0, 1, 0xff, 0xff, 0xff}, make([]byte, 0x4000-4)...)
	var sending sync.WaitGroup
	for name, stranger := range map[string]struct {
		first, next []byte
		pause       time.Duration
	}{
		"endless": {record, record, 0}, "not TLS": {nil, bytes.Repeat([]byte("["), 1<<16), 0}, "slow": {record[:5], []byte{1}, 100 * time.Millisecond},
	} {
		sending.Go(func() {
			conn := must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", link.GrantPort)))
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			sent, err := conn.Write(stranger.first)
			for ; err == nil && sent < 64<<20; sent += len(stranger.next) {
				time.Sleep(stranger.pause)
				_, err = conn.Write(stranger.next)
			}
			if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: the gateway took %d bytes: %v", name, sent, err)
			}
		})
	}
	sending.Wait()
}
