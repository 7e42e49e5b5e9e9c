package client

import (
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
	conn, response, err := websocket.Dial(ctx, c.url+path, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: c.header()})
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
	conn, err := c.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	return NewStream(conn), nil
}

// Stream carries the channels of one exec, forward or logs call. Many may send at once; one may receive.
type Stream struct{ conn *websocket.Conn }

// NewStream wraps either end of a WebSocket.
func NewStream(conn *websocket.Conn) *Stream {
	conn.SetReadLimit(maxChunk + 1)
	return &Stream{conn}
}

// Send writes one message of at most 256 KiB.
func (s *Stream) Send(ctx context.Context, channel api.Channel, data []byte) error {
	return s.conn.Write(ctx, websocket.MessageBinary, append([]byte{byte(channel)}, data...))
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

// Receive reads the next message.
func (s *Stream) Receive(ctx context.Context) (api.Channel, []byte, error) {
	_, message, err := s.conn.Read(ctx)
	if err != nil {
		return 0, nil, err
	}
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
