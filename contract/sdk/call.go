package sdk

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// caller speaks JSON to the socket or to the API.
type caller struct {
	base string
	http *http.Client
	// token, if set, is asked for each request.
	token func() (string, error)
}

type request struct {
	method, path   string
	idempotencyKey string
	ifMatch        string
	body           any
}

func (c caller) prepare(ctx context.Context, r request) (_ *http.Request, err error) {
	var body []byte
	if r.body != nil {
		body, err = json.Marshal(r.body)
		if err != nil {
			return nil, err
		}
	}
	prepared, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if r.idempotencyKey != "" {
		prepared.Header.Set(api.IdempotencyHeader, r.idempotencyKey)
	}
	if r.ifMatch != "" {
		prepared.Header.Set(api.IfMatchHeader, `"`+r.ifMatch+`"`)
	}
	if c.token != nil {
		token, err := c.token()
		if err != nil {
			return nil, err
		}
		prepared.Header.Set("Authorization", "Bearer "+token)
	}
	return prepared, nil
}

// send repeats a request only while the token's limits refuse it, since it has then done nothing.
func send[Out any](ctx context.Context, c caller, r request) (Out, error) {
	for {
		out, err := sendOnce[Out](ctx, c, r)
		if !api.Is(err, api.RateLimited) {
			return out, err
		}
		if !loop.Sleep(ctx, time.Second+rand.N(time.Second/2)) {
			return out, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// sendOnce makes one attempt. A request that may not have arrived, or whose answer was lost, is api.Unavailable.
func sendOnce[Out any](ctx context.Context, c caller, r request) (out Out, _ error) {
	prepared, err := c.prepare(ctx, r)
	if err != nil {
		return out, err
	}
	response, err := c.http.Do(prepared)
	if err != nil {
		return out, transportError(ctx, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	var failure api.ErrorBody
	switch {
	case err != nil:
		return out, transportError(ctx, err)
	case response.StatusCode < http.StatusMultipleChoices && len(text) == 0:
		return out, nil
	case response.StatusCode < http.StatusMultipleChoices:
		return out, json.Unmarshal(text, &out)
	case json.Unmarshal(text, &failure) == nil && failure.Error != nil:
		return out, failure.Error
	}
	return out, fmt.Errorf("%s %s was answered with %s", r.method, r.path, response.Status)
}

func transportError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return api.Errorf(api.Unauthorized, "%v", err)
	}
	return api.Errorf(api.Unavailable, "%v", err)
}

// sendWithRetries repeats a request, which must be safe to repeat, for as long as it is api.Unavailable.
func sendWithRetries[Out any](ctx context.Context, c caller, r request) (Out, error) {
	backoff := loop.Backoff{First: 10 * time.Millisecond, Max: time.Second}
	for failures := 1; ; failures++ {
		out, err := send[Out](ctx, c, r)
		if !api.Is(err, api.Unavailable) {
			return out, err
		}
		if !loop.Sleep(ctx, backoff.After(failures)) {
			return out, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
