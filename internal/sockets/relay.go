package sockets

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// Accept handles each connection in a goroutine, until the listener is closed. One that handle has not finished in good order is reset.
func Accept(listener net.Listener, handle func(*net.TCPConn)) {
	for {
		switch conn, err := listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // out of descriptors, for now
		default:
			go func() {
				defer conn.Close()
				handle(ResetOnClose(conn))
			}()
		}
	}
}

// ResetOnClose has a close send a reset, so that neither end takes a cut for the end of the data.
func ResetOnClose(conn net.Conn) *net.TCPConn {
	tcp := conn.(*net.TCPConn)
	_ = tcp.SetLinger(0)
	return tcp
}

// HalfCloser is a stream whose two directions end separately.
type HalfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// Relay copies both ways until both have ended, one fails, or the context ends. Inner is outer, or a TLS connection over it.
func Relay(ctx context.Context, plain, outer *net.TCPConn, inner HalfCloser) {
	cut := func() {
		plain.Close()
		outer.Close()
	}
	defer context.AfterFunc(ctx, cut)()
	CopyBothWays(plain, inner, cut)
	// What is still queued must arrive. After a cut these do nothing.
	_, _ = plain.SetLinger(-1), outer.SetLinger(-1)
}

// CopyBothWays returns once both directions have ended. If one fails it calls cut, which must close both streams.
func CopyBothWays(a, b HalfCloser, cut func()) {
	var both sync.WaitGroup
	for _, ends := range [][2]HalfCloser{{a, b}, {b, a}} {
		both.Go(func() {
			// Between two bare sockets, Copy would hold a pipe for each direction.
			if _, err := io.Copy(struct{ io.Writer }{ends[0]}, struct{ io.Reader }{ends[1]}); err != nil || ends[0].CloseWrite() != nil {
				cut()
			}
		})
	}
	both.Wait()
}
