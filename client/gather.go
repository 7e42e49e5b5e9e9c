package client

import (
	"io"
	"net/http"
	"sync/atomic"
)

// pieceBytes is how much of a message the WebSocket library masks and writes at a time, at the end that has dialled.
const pieceBytes = 4 << 10

// gatherer is the connection under a stream. It joins a message's pieces, each of which would cost a system call.
type gatherer struct {
	io.ReadWriteCloser
	transport http.RoundTripper
	// due is the length of the message that is being sent, without its frame's header.
	due  atomic.Int64
	held []byte
}

// RoundTrip takes the place of the connection that an upgrade gives.
func (g *gatherer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if conn, ok := response.Body.(io.ReadWriteCloser); ok {
		g.ReadWriteCloser, response.Body = conn, g
	}
	return response, nil
}

// Write holds a piece back only if another must follow. A ping or a close is shorter than a piece, and never waits.
func (g *gatherer) Write(piece []byte) (int, error) {
	g.held = append(g.held, piece...)
	if len(piece) >= pieceBytes && int64(len(g.held)) < g.due.Load() {
		return len(piece), nil
	}
	_, err := g.ReadWriteCloser.Write(g.held)
	g.held = g.held[:0]
	if err != nil {
		return 0, err
	}
	return len(piece), nil
}
