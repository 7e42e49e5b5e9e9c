// Package preauth bounds what connections cost control until they have shown a token or a node's certificate.
package preauth

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"

	"github.com/zero/zero/internal/sockets"
)

const (
	// maxEntries has room for every node and its calls to connect at once.
	maxEntries = 4096
	// A connection takes another entry for each entryBytes that it sends, since headers cost many times their size.
	entryBytes = 4 << 10
)

// Listen counts each connection as unauthenticated until Admit. Its server must have ConnContext.
func Listen(inner net.Listener) net.Listener { return &listener{Listener: inner} }

type listener struct {
	net.Listener
	pending sockets.Preauth
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, pending: &l.pending}
	c.charge(0)
	return c, nil
}

type conn struct {
	net.Conn
	pending *sockets.Preauth

	mutex    sync.Mutex
	read     int
	removals []func()
	released bool
	closed   bool
	onClose  func()
}

func (c *conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.charge(n)
	return n, err
}

func (c *conn) Close() error {
	c.release()
	c.mutex.Lock()
	onClose := c.onClose
	c.closed, c.onClose = true, nil
	c.mutex.Unlock()
	if onClose != nil {
		onClose()
	}
	return c.Conn.Close()
}

func (c *conn) OnClose(do func()) (open bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.closed {
		c.onClose = do
	}
	return !c.closed
}

func (c *conn) charge(bytes int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for c.read += bytes; !c.released && len(c.removals) <= c.read/entryBytes; {
		c.removals = append(c.removals, c.pending.Add(c.Conn, maxEntries))
	}
}

func (c *conn) release() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, remove := range c.removals {
		remove()
	}
	c.removals, c.released = nil, true
}

type connKey struct{}

// ConnContext is that of an http.Server which serves TLS.
func ConnContext(ctx context.Context, secure net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, secure.(*tls.Conn).NetConn())
}

// Admit marks the connection of a request as authenticated, so that it no longer counts.
func Admit(r *http.Request) {
	if c, ok := r.Context().Value(connKey{}).(*conn); ok {
		c.release()
	}
}

// Connection is one that a Listen has accepted.
type Connection interface {
	// OnClose sets the one function that is called when it closes, unless it has closed already.
	OnClose(func()) (open bool)
}

// ConnectionOf gives that of a request.
func ConnectionOf(r *http.Request) Connection { return r.Context().Value(connKey{}).(*conn) }
