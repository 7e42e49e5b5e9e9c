package keeper

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/volumes/files"
)

// Client tells a keeper what to keep. Each call is safe to repeat, and waits while the keeper restarts.
type Client struct {
	Dir
	http *http.Client
}

// NewClient makes a client of the keeper in a directory.
func NewClient(dir Dir) *Client {
	return &Client{dir, &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: 8,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", dir.socket())
		},
	}}}
}

// Capture makes a container's FIFOs, and has what is written to them kept in a log.
func (c *Client) Capture(ctx context.Context, id, logDir string, capBytes int64) error {
	data, err := json.Marshal(order{logDir, capBytes})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.capture(id), 0o700); err != nil {
		return err
	}
	if err := files.Write(c.order(id), data, 0o600); err != nil {
		return err
	}
	return c.call(ctx, http.MethodPut, "/v1/captures/"+id, nil)
}

// Finish returns once all that a removed container wrote is in its log.
func (c *Client) Finish(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodDelete, "/v1/captures/"+id, nil)
}

func (c *Client) call(ctx context.Context, method, path string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		request, err := http.NewRequestWithContext(ctx, method, "http://keeper"+path, bytes.NewReader(body))
		if err != nil {
			return err
		}
		response, err := c.http.Do(request)
		if err == nil {
			return refusal(response)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the node's keeper does not answer: %w", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func refusal(response *http.Response) error {
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	text, _ := io.ReadAll(response.Body)
	return fmt.Errorf("the node's keeper: %s", bytes.TrimSpace(text))
}
