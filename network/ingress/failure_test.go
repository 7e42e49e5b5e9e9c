package ingress

import (
	"bufio"
	"io"
	"net"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// notHTTPPod answers the first line of each connection with some text, and hangs up.
func notHTTPPod(t *testing.T, text string) *Unit {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_, _ = io.WriteString(conn, text)
			conn.Close()
		}
	}()
	return unitAt(listener.Addr())
}

func TestEach502IsCountedByItsCause(t *testing.T) {
	r := newRig(t)
	nothingListens := &Unit{Address: says(t, "").Address, Ports: map[string]uint16{"http": 1}, Balanced: true}
	for _, test := range []struct {
		unit *Unit
		h2c  bool
		want api.FailureCause
	}{
		{nothingListens, false, api.FailureRefused},
		{nothingListens, true, api.FailureRefused},
		{notHTTPPod(t, ""), false, api.FailureClosed},
		{notHTTPPod(t, "-ERR unknown command\r\n"), false, api.FailureBadAnswer},
		{notHTTPPod(t, "HTTP/1.1 505 HTTP Version Not Supported\r\n\r\n"), true, api.FailureH2C},
		{notHTTPPod(t, "HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"), false, ""},
	} {
		r.route("shop", Route{H2C: test.h2c}, test.unit)
		starts(t, r.get("http://shop.lab.test/"), "502")
		for i, count := range r.TakeCounts()[0].Failures {
			if cause := FailureCauses[i]; count > 1 || (count == 1) != (cause == test.want) {
				t.Errorf("want one failure of %q, got %d of %q", test.want, count, cause)
			}
		}
	}
}
