// Package client calls Zero's API.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
)

// Client is a connection to one control service. It is safe for concurrent use.
type Client struct {
	url    string
	token  string
	http   *http.Client
	finder finder
}

// New makes a client that trusts the configuration's CA alone. An agent passes its certificate in place of a token.
func New(config api.ClientConfig, certificates ...tls.Certificate) (*Client, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(config.CA)) {
		return nil, errors.New(`"ca" holds no PEM certificate`)
	}
	c := NewWithTLS(config.URL, config.Token, &tls.Config{RootCAs: roots, Certificates: certificates})
	c.AlsoAt(config.URLs)
	return c, nil
}

// NewWithTLS makes a client that checks control as the TLS configuration says.
func NewWithTLS(baseURL, token string, config *tls.Config) *Client {
	config.MinVersion = tls.VersionTLS13
	c := &Client{url: strings.TrimSuffix(baseURL, "/"), token: token, finder: finder{conns: map[*trackedConn]bool{}}}
	c.finder.transport = &http.Transport{
		DialContext:           new(net.Dialer).DialContext,
		DialTLSContext:        c.finder.dial,
		TLSClientConfig:       config,
		MaxIdleConnsPerHost:   64,
		IdleConnTimeout:       time.Minute,
		ExpectContinueTimeout: 10 * time.Second,
	}
	c.http = &http.Client{Transport: c.finder.transport}
	c.AlsoAt(nil)
	return c
}

// URL is control's first address. Requests for it go to whichever is active.
func (c *Client) URL() string { return c.url }

// HTTP is the underlying client. It sends no token.
func (c *Client) HTTP() *http.Client { return c.http }

// Target holds a call's path parameters, in order, and its query.
type Target struct {
	Path  []string
	Query url.Values
	// Header is added to the request's.
	Header http.Header
}

// At names a target by its path parameters.
func At(path ...string) Target { return Target{Path: path, Query: url.Values{}} }

// With adds a query parameter, once for each value that is not empty.
func (t Target) With(name string, values ...string) Target {
	for _, value := range values {
		if value != "" {
			t.Query.Add(name, value)
		}
	}
	return t
}

// WithHeader adds a header.
func (t Target) WithHeader(name, value string) Target {
	t.Header = t.Header.Clone()
	if t.Header == nil {
		t.Header = http.Header{}
	}
	t.Header.Set(name, value)
	return t
}

// fill puts the target into a route's path, so that no parameter can name another route.
func (t Target) fill(pattern string) (string, error) {
	segments, rest := strings.Split(pattern, "/"), t.Path
	for i, segment := range segments {
		if !strings.HasPrefix(segment, "{") {
			continue
		}
		if len(rest) == 0 || strings.Trim(rest[0], ".") == "" {
			return "", api.Errorf(api.Invalid, "the %s is missing or is only dots", strings.Trim(segment, "{}"))
		}
		segments[i], rest = url.PathEscape(rest[0]), rest[1:]
	}
	path := strings.Join(segments, "/")
	if len(t.Query) > 0 {
		path += "?" + t.Query.Encode()
	}
	return path, nil
}

// Get calls a route that takes no body.
func Get[Out any](ctx context.Context, c *Client, route api.Route[api.None, Out], target Target) (Out, error) {
	return Send[Out](ctx, c, route.Endpoint, target, nil)
}

// Call calls a route with a JSON body.
func Call[In, Out any](ctx context.Context, c *Client, route api.Route[In, Out], target Target, in In) (Out, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return *new(Out), err
	}
	return Send[Out](ctx, c, route.Endpoint, target, bytes.NewReader(body))
}

// Send calls an endpoint with a body as it is, and decodes the answer.
func Send[Out any](ctx context.Context, c *Client, endpoint api.Endpoint, target Target, body io.Reader) (out Out, err error) {
	answer, err := c.Open(ctx, endpoint, target, body)
	if err != nil {
		return out, err
	}
	defer answer.Close()
	if _, none := any(out).(api.None); none {
		return out, nil
	}
	if err := json.UnmarshalRead(answer, &out); err != nil {
		return out, api.Errorf(api.Unavailable, "reading control's answer: %v", err)
	}
	return out, nil
}

// Open calls an endpoint and returns the body of a successful answer. It waits out the token's limits, as every call does.
func (c *Client) Open(ctx context.Context, endpoint api.Endpoint, target Target, body io.Reader) (io.ReadCloser, error) {
	path, err := target.fill(endpoint.Path)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, endpoint.Method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = c.header()
	maps.Copy(request.Header, target.Header)
	return c.do(request)
}

func (c *Client) header() http.Header {
	if c.token == "" {
		return http.Header{}
	}
	return http.Header{"Authorization": {"Bearer " + c.token}}
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if call, ok := errors.AsType[*url.Error](err); ok {
		err = call.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return api.Errorf(api.Unauthorized, "the server at %s is not the control service that this client knows: %v", c.url, err)
	}
	return api.Errorf(api.Unavailable, "cannot reach control at %s: %v; check that Zero is running there",
		c.url, strings.ReplaceAll(err.Error(), "\n", "; "))
}

func decodeError(response *http.Response) error {
	defer response.Body.Close()
	var body api.ErrorBody
	if err := json.UnmarshalRead(io.LimitReader(response.Body, 8<<20), &body); err != nil || body.Error == nil {
		return fmt.Errorf("control answered %s", response.Status)
	}
	return body.Error
}
