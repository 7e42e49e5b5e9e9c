package client

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// maxThrottled is how long a call waits out its token's limits.
const maxThrottled = time.Minute

// do sends a request, and again for as long as the token's limits refuse it. That is safe for every method, since it has done nothing.
func (c *Client) do(request *http.Request) (io.ReadCloser, error) {
	ctx := request.Context()
	var stream *streamBody
	if request.Body != nil && request.GetBody == nil {
		// It cannot be read twice, so control is asked before it is sent.
		stream = &streamBody{ReadCloser: request.Body}
		defer stream.closeUnread()
		request.Body = stream
		request.Header.Set("Expect", "100-continue")
	}
	for began := time.Now(); ; {
		response, err := c.http.Do(request)
		switch {
		case err != nil:
			return nil, c.unreachable(ctx, err)
		case response.StatusCode < http.StatusMultipleChoices:
			return response.Body, nil
		case stream != nil && stream.read.Load():
			return nil, decodeError(response)
		}
		if err := awaitRetry(ctx, response, began); err != nil {
			return nil, err
		}
		request = request.Clone(ctx)
		if request.GetBody != nil {
			request.Body, _ = request.GetBody() // it only makes a reader of bytes in memory
		}
	}
}

// awaitRetry gives the error of a refusal, or else waits until the request may be sent again.
func awaitRetry(ctx context.Context, refusal *http.Response, began time.Time) error {
	err := decodeError(refusal)
	if !api.Is(err, api.RateLimited) {
		return err
	}
	seconds, _ := strconv.ParseUint(refusal.Header.Get("Retry-After"), 10, 16)
	pause := time.Duration(max(seconds, 1)) * time.Second
	if time.Since(began)+pause > maxThrottled {
		return err
	}
	loop.Sleep(ctx, pause+rand.N(pause/2)) // those that were refused together come back apart
	return context.Cause(ctx)
}

// streamBody stays open after an attempt that read none of it.
type streamBody struct {
	io.ReadCloser
	read atomic.Bool
}

func (b *streamBody) Read(buffer []byte) (int, error) {
	b.read.Store(true)
	return b.ReadCloser.Read(buffer)
}

func (b *streamBody) Close() error {
	if b.read.Load() {
		return b.ReadCloser.Close()
	}
	return nil
}

func (b *streamBody) closeUnread() {
	if !b.read.Load() {
		b.ReadCloser.Close()
	}
}
