package webhooks

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Client posts signed JSON.
type Client struct{ *http.Client }

// Message is one thing to deliver.
type Message struct {
	ID string
	// Name is what an error calls it.
	Name string
	Body []byte
}

// Post delivers a message. Its error does not quote the URL, which may be a secret.
func (c Client) Post(ctx context.Context, target string, keys [][]byte, m Message) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(m.Body))
	if err != nil {
		return m.undelivered(err)
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"zero"}, "Webhook-Id": {m.ID}, "Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {sign(keys, m.ID, timestamp, m.Body)},
	}
	response, err := c.Do(request)
	if err != nil {
		return m.undelivered(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %s with %d, and must answer with 2xx", m.Name, response.StatusCode)
	}
	return nil
}

func (m Message) undelivered(err error) error {
	if call, ok := errors.AsType[*url.Error](err); ok {
		err = call.Err
	}
	return fmt.Errorf("%s was not delivered: %w", m.Name, err)
}

// sign gives the value of Webhook-Signature: a list, of which a receiver must find one right.
func sign(keys [][]byte, id, timestamp string, body []byte) string {
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		_, _ = fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return strings.Join(signatures, " ")
}
