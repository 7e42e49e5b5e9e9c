package agones

import (
	"context"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// These bound what one pod can cost. Each pod has its own share of all of them.
const (
	maxConnections       = 32
	connectionsPerSecond = 500
	maxMessageBytes      = 256 << 10
	maxHeaderBytes       = 8 << 10
	// maxCalls counts the calls and streams under way, and maxCallBytes their requests.
	maxCalls     = 64
	maxCallBytes = 4 * maxMessageBytes
	// requestBytesPerSecond is what the pod may send. replyBytesPerSecond covers the replies, and the states that are read for them.
	requestBytesPerSecond = 256 << 10
	replyBytesPerSecond   = 4 << 20
	// minTransferBytes is what the smallest read counts as, so that many small ones cost no more than a few large ones.
	minTransferBytes = 256
)

// limits are one pod's.
type limits struct {
	connections, calls, callBytes *semaphore.Weighted
	accepts, requests, replies    *rate.Limiter
}

func newLimits() *limits {
	return &limits{
		connections: semaphore.NewWeighted(maxConnections),
		calls:       semaphore.NewWeighted(maxCalls),
		callBytes:   semaphore.NewWeighted(maxCallBytes),
		accepts:     rate.NewLimiter(connectionsPerSecond, connectionsPerSecond),
		requests:    rate.NewLimiter(requestBytesPerSecond, 2*requestBytesPerSecond),
		replies:     rate.NewLimiter(replyBytesPerSecond, replyBytesPerSecond),
	}
}

// share is what one call holds of its pod's limits.
type share struct {
	limits *limits
	bytes  int64
}

func (l *limits) admit() (*share, error) {
	if !l.calls.TryAcquire(1) {
		return nil, refuse(resourceExhausted, "this pod has %d calls and streams under way already; end some", maxCalls)
	}
	return &share{limits: l}, nil
}

// grow makes room for a request's message.
func (s *share) grow(bytes int64) error {
	if bytes > maxMessageBytes {
		return errTooLarge()
	}
	if !s.limits.callBytes.TryAcquire(bytes) {
		return refuse(resourceExhausted, "this pod has %d KiB of requests under way already; wait for their answers", maxCallBytes>>10)
	}
	s.bytes += bytes
	return nil
}

func (s *share) release() {
	s.limits.callBytes.Release(s.bytes)
	s.limits.calls.Release(1)
}

func errTooLarge() error {
	return refuse(resourceExhausted, "a request has %d KiB at most", maxMessageBytes>>10)
}

// limitedListener closes the connections that are too many, and slows the others to the pod's rates.
type limitedListener struct {
	net.Listener
	ctx    context.Context
	limits *limits
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		if err := l.limits.accepts.Wait(l.ctx); err != nil {
			return nil, err
		}
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.limits.connections.TryAcquire(1) {
			release := sync.OnceFunc(func() { l.limits.connections.Release(1) })
			return &pacedConn{Conn: conn, ctx: l.ctx, reads: l.limits.requests, writes: l.limits.replies, closed: release}, nil
		}
		conn.Close()
	}
}

// pacedConn waits after each read or write until its bytes are paid for.
type pacedConn struct {
	net.Conn
	ctx           context.Context
	reads, writes *rate.Limiter
	closed        func()
}

func (c *pacedConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	c.pay(c.reads, n)
	return n, err
}

func (c *pacedConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	c.pay(c.writes, n)
	return n, err
}

func (c *pacedConn) pay(limiter *rate.Limiter, bytes int) {
	if bytes > 0 {
		_ = limiter.WaitN(c.ctx, min(max(bytes, minTransferBytes), limiter.Burst())) // it fails once the pod has gone
	}
}

func (c *pacedConn) Close() error {
	if c.closed != nil {
		c.closed()
	}
	return c.Conn.Close()
}
