package client

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
)

// maxChunk keeps every message of a stream small enough for a relay to hold.
const maxChunk = 256 << 10

// Dial opens a WebSocket at a path of control.
func (c *Client) Dial(ctx context.Context, path string) (*websocket.Conn, error) {
	return c.dial(ctx, path, c.http)
}

func (c *Client) dial(ctx context.Context, path string, over *http.Client) (*websocket.Conn, error) {
	conn, response, err := websocket.Dial(ctx, c.url+path, &websocket.DialOptions{HTTPClient: over, HTTPHeader: c.header()})
	switch {
	case err == nil:
		return conn, nil
	case response != nil && response.StatusCode >= http.StatusBadRequest:
		return nil, refusal(response)
	default:
		return nil, c.unreachable(ctx, err)
	}
}

// OpenStream calls a route that answers with a stream.
func (c *Client) OpenStream(ctx context.Context, route api.Route[api.None, api.Stream], target Target) (*Stream, error) {
	path, err := target.fill(route.Path)
	if err != nil {
		return nil, err
	}
	return c.DialStream(ctx, path)
}

// DialStream opens a stream at a path of control.
func (c *Client) DialStream(ctx context.Context, path string) (*Stream, error) {
	under := &gatherer{transport: c.http.Transport}
	conn, err := c.dial(ctx, path, &http.Client{Transport: under})
	if err != nil {
		return nil, err
	}
	stream := NewStream(conn)
	stream.under = under
	return stream, nil
}

// Stream carries the channels of one exec, forward or logs call. Many may send at once; one may receive.
type Stream struct {
	conn     *websocket.Conn
	received bytes.Buffer

	sending chan struct{} // a lock that a context can give up on; it guards the next two
	sent    []byte
	under   *gatherer // only at the end that has dialled
}

// NewStream wraps either end of a WebSocket.
func NewStream(conn *websocket.Conn) *Stream {
	conn.SetReadLimit(maxChunk + 1)
	return &Stream{conn: conn, sending: make(chan struct{}, 1)}
}

// Send writes one message of at most 256 KiB.
func (s *Stream) Send(ctx context.Context, channel api.Channel, data []byte) error {
	select {
	case s.sending <- struct{}{}:
		defer func() { <-s.sending }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.sent = append(append(s.sent[:0], byte(channel)), data...)
	if s.under != nil {
		s.under.due.Store(int64(len(s.sent)))
	}
	return s.conn.Write(ctx, websocket.MessageBinary, s.sent)
}

// Resize sends a terminal's new size.
func (s *Stream) Resize(ctx context.Context, size api.TerminalSize) error {
	data, err := json.Marshal(size)
	if err != nil {
		return err
	}
	return s.Send(ctx, api.ChannelResize, data)
}

// Finish sends the result and closes the stream in good order.
func (s *Stream) Finish(ctx context.Context, result api.Result) error {
	data, err := json.Marshal(result)
	if err == nil {
		err = s.Send(ctx, api.ChannelResult, data)
	}
	_ = s.conn.Close(websocket.StatusNormalClosure, "")
	return err
}

// Receive reads the next message, whose bytes last until the next call.
func (s *Stream) Receive(ctx context.Context) (api.Channel, []byte, error) {
	_, reader, err := s.conn.Reader(ctx)
	if err != nil {
		return 0, nil, err
	}
	s.received.Reset()
	if _, err := s.received.ReadFrom(reader); err != nil {
		return 0, nil, err
	}
	message := s.received.Bytes()
	if len(message) == 0 {
		return 0, nil, api.Errorf(api.Invalid, "a message of the stream names no channel")
	}
	return api.Channel(message[0]), message[1:], nil
}

// Writer sends what is written to it on a channel.
func (s *Stream) Writer(ctx context.Context, channel api.Channel) io.Writer {
	return channelWriter(func(data []byte) error { return s.Send(ctx, channel, data) })
}

// Close drops the stream at once.
func (s *Stream) Close() { _ = s.conn.CloseNow() }

type channelWriter func([]byte) error

func (send channelWriter) Write(data []byte) (int, error) {
	sent := 0
	for chunk := range slices.Chunk(data, maxChunk) {
		if err := send(chunk); err != nil {
			return sent, err
		}
		sent += len(chunk)
	}
	return sent, nil
}
