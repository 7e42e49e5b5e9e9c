package ingress

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxInterim bounds the 1xx answers before a final one.
const maxInterim = 8

// podConn is an HTTP/1.1 connection to a pod. It carries one request at a time.
type podConn struct {
	*net.TCPConn
	backend *backend
	// limit bounds a header. reader reads through it.
	limit     io.LimitedReader
	reader    *bufio.Reader
	writer    *bufio.Writer
	idleSince time.Time
}

func newPodConn(dialed *net.TCPConn, b *backend) *podConn {
	c := &podConn{TCPConn: dialed, backend: b, limit: io.LimitedReader{R: dialed}, writer: bufio.NewWriter(dialed)}
	c.reader = bufio.NewReader(&c.limit)
	return c
}

// isSilent reports whether the pod has neither closed an idle connection nor written to it.
func (c *podConn) isSilent() (silent bool) {
	raw, err := c.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		silent = errors.Is(err, unix.EAGAIN)
	}) == nil && silent
}

// roundTrip closes the connection if it fails. Otherwise closing the answer's body does, or keeps it for the next request.
func (c *podConn) roundTrip(r *http.Request, body *upload, hint func(http.Header)) (*http.Response, error) {
	rest := &podBody{conn: c, unwatch: context.AfterFunc(r.Context(), func() { c.Close() })}
	if body != nil {
		r = r.WithContext(r.Context())
		r.Body = body.open()
		// Some servers leave the body of such a request unread, and would take it for the next request.
		r.Close = isSafe(r.Method)
	}
	// A failure to send is not final, since a pod may answer and hang up without reading all.
	send := func() {
		rest.sent.Store(r.Write(c.writer) == nil && c.writer.Flush() == nil)
		if body.failure() != nil {
			c.Close()
		}
	}
	if body.streams() {
		body.sending.Go(send)
	} else {
		send()
	}
	response, err := c.readHeader(r, hint)
	if err != nil {
		rest.Close()
		return nil, err
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		response.Body = switched{c}
		return response, nil
	}
	rest.body, rest.ended, rest.reusable = response.Body, response.Body == http.NoBody, !response.Close && !r.Close
	response.Body = rest
	return response, nil
}

func (c *podConn) readHeader(r *http.Request, hint func(http.Header)) (*http.Response, error) {
	c.limit.N = maxAnswerHeaderBytes
	defer func() { c.limit.N = math.MaxInt64 }()
	if _, err := c.reader.Peek(1); err != nil {
		return nil, unansweredError{err}
	}
	for range maxInterim {
		response, err := http.ReadResponse(c.reader, r)
		switch {
		case err != nil:
			return nil, err
		case response.StatusCode < http.StatusContinue:
			return nil, errors.New("the status is below 100")
		case response.StatusCode >= http.StatusOK, response.StatusCode == http.StatusSwitchingProtocols && r.Header["Upgrade"] != nil:
			return response, nil
		case response.StatusCode == http.StatusEarlyHints:
			hint(response.Header)
		}
	}
	return nil, errors.New("too many interim answers")
}

// podBody is an answer's body.
type podBody struct {
	conn *podConn
	body io.Reader
	// unwatch stops a cancellation from closing the connection, and reports whether none has.
	unwatch         func() bool
	sent            atomic.Bool
	ended, reusable bool
}

func (b *podBody) Read(data []byte) (int, error) {
	n, err := b.body.Read(data)
	b.ended = errors.Is(err, io.EOF)
	return n, err
}

// hasArrived reports whether a body's first bytes are known to have come with its header.
func hasArrived(body io.Reader) bool {
	b, known := body.(*podBody)
	return known && b.conn.reader.Buffered() > 0
}

func (b *podBody) Close() error {
	conn := b.conn
	b.conn = nil
	switch {
	case conn == nil:
	case b.unwatch() && b.ended && b.reusable && b.sent.Load() && conn.reader.Buffered() == 0:
		conn.backend.putIdle(conn)
	default:
		conn.Close()
	}
	return nil
}

// switched is a connection after a switch of protocols. The end of the request's context closes it.
type switched struct{ conn *podConn }

func (s switched) Read(data []byte) (int, error)  { return s.conn.reader.Read(data) }
func (s switched) Write(data []byte) (int, error) { return s.conn.Write(data) }
func (s switched) CloseWrite() error              { return s.conn.CloseWrite() }
func (s switched) Close() error                   { return s.conn.Close() }
