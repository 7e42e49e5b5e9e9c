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
	// seats has room for every node and its calls to connect at once.
	seats = 4096
	// A connection takes another seat for each seatBytes that it sends, since headers cost many times their size.
	seatBytes = 4 << 10
)

// Listen seats each connection in a lobby. Its server must have ConnContext.
func Listen(inner net.Listener) net.Listener { return &listener{Listener: inner} }

type listener struct {
	net.Listener
	lobby sockets.Preauth
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, lobby: &l.lobby}
	c.charge(0)
	return c, nil
}

type conn struct {
	net.Conn
	lobby *sockets.Preauth

	mutex  sync.Mutex
	read   int
	leaves []func()
	left   bool
}

func (c *conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.charge(n)
	return n, err
}

func (c *conn) Close() error {
	c.leave()
	return c.Conn.Close()
}

func (c *conn) charge(bytes int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for c.read += bytes; !c.left && len(c.leaves) <= c.read/seatBytes; {
		c.leaves = append(c.leaves, c.lobby.Add(c.Conn, seats))
	}
}

func (c *conn) leave() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, leave := range c.leaves {
		leave()
	}
	c.leaves, c.left = nil, true
}

type connKey struct{}

// ConnContext is that of an http.Server which serves TLS.
func ConnContext(ctx context.Context, secure net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, secure.(*tls.Conn).NetConn())
}

// Admit takes the connection of a request out of the lobby, for good.
func Admit(r *http.Request) {
	if c, ok := r.Context().Value(connKey{}).(*conn); ok {
		c.leave()
	}
}
