package ingress

import (
	"bufio"
	"net"
	"net/http"
	"time"
)

// bufferedBytes is less than what net/http takes of an answer without waiting for the client.
const bufferedBytes = 2 << 10

// answer is the client's side of an exchange.
type answer struct {
	http.ResponseWriter
	exchange *exchange
	// upload is nil for a request with no body.
	upload  *upload
	began   time.Time
	status  int
	written int64
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *answer) WriteHeader(status int) {
	if status >= http.StatusOK {
		a.begin(status)
		header := a.Header()
		// Over HTTP/1, what is left of a body must not be read as the next request.
		if a.exchange.proxy.draining.Load() || a.exchange.request.ProtoMajor == 1 && a.upload.unfinished() {
			header.Set("Connection", "close")
		}
		if header["Content-Type"] == nil {
			header["Content-Type"] = nil // or net/http would guess one
		}
	}
	a.ResponseWriter.WriteHeader(status)
}

func (a *answer) begin(status int) {
	a.status = status
	if route := a.exchange.route; route != nil {
		route.counters.count(status, time.Since(a.began))
	}
}

// Hijack is how a switch of protocols is answered.
func (a *answer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(a.ResponseWriter).Hijack()
	if err == nil {
		a.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (a *answer) Write(data []byte) (int, error) {
	if a.status == 0 {
		a.WriteHeader(http.StatusOK)
	}
	if a.written+int64(len(data)) > bufferedBytes {
		defer a.boundStall()()
	}
	n, err := a.ResponseWriter.Write(data)
	a.written += int64(n)
	return n, err
}

// FlushError is what http.ResponseController calls.
func (a *answer) FlushError() error {
	defer a.boundStall()()
	return http.NewResponseController(a.ResponseWriter).Flush()
}

// boundStall covers HTTP/2, where a client can stall one stream while its connection takes data. The kernel covers the rest.
func (a *answer) boundStall() (lift func()) {
	if a.exchange.request.ProtoMajor == 1 {
		return func() {}
	}
	control := http.NewResponseController(a.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(a.exchange.proxy.config.Limits.Stall)) // net/http's own writers have deadlines
	return func() { _ = control.SetWriteDeadline(time.Time{}) }
}
