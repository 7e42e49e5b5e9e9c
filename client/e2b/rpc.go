package e2b

import (
	"context"
	"encoding/binary"
	"mime"
	"net/http"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
)

// The Connect protocol, as far as E2B's SDKs use it: JSON, uncompressed, with one request and one answer or a stream of them.
// In a stream, each message follows a byte of flags and four of length.
const (
	unaryType, streamType = "application/json", "application/connect+json"

	envelopeBytes = 5
	lastMessage   = 0x02

	maxMessageBytes = 16 << 20
)

// rpc is one call of envd's services.
type rpc struct {
	*http.Request
	sandbox   sandbox
	w         http.ResponseWriter
	mediaType string
	// sending orders the messages of a stream.
	sending sync.Mutex
}

func newRPC(s sandbox, w http.ResponseWriter, r *http.Request) *rpc {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // one that is not understood is refused by name
	return &rpc{Request: r, sandbox: s, w: w, mediaType: mediaType}
}

// user is whose rights the call has, or "" for the container's user.
func (c *rpc) user() string {
	name, _, _ := c.BasicAuth()
	return name
}

type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type streamEnd struct {
	Error *rpcError `json:"error,omitzero"`
}

// finish ends a stream, or a call that has failed.
func (c *rpc) finish(err error) {
	if err == nil {
		_ = send(c, lastMessage, streamEnd{}) // the caller has gone
		return
	}
	status, code, message := classify(c.sandbox.explain(c.Context(), err))
	if c.mediaType == streamType {
		_ = send(c, lastMessage, streamEnd{&rpcError{code, message}})
	} else {
		answer(c.w, status, rpcError{code, message})
	}
}

func send[Message any](c *rpc, flags byte, message Message) error {
	data, err := json.Marshal(message, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	c.w.Header().Set("Content-Type", streamType)
	if _, err := c.w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data))), data...)); err != nil {
		return err
	}
	return http.NewResponseController(c.w).Flush()
}

func openEnvelope(body []byte) ([]byte, error) {
	switch {
	case len(body) < envelopeBytes || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-envelopeBytes):
		return nil, api.Errorf(api.Invalid, "the request must be one whole message of the Connect protocol")
	case body[0] != 0:
		return nil, unserved("compressed messages", "")
	}
	return body[envelopeBytes:], nil
}

func receive[Request any](c *rpc, mediaType string) (none Request, _ error) {
	if c.mediaType != mediaType {
		return none, unserved("the content type "+c.Header.Get("Content-Type"), "send "+mediaType)
	}
	if encoding := c.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return none, unserved("compressed messages", "")
	}
	body, err := readBody(c.Body, maxMessageBytes)
	if err == nil && mediaType == streamType {
		body, err = openEnvelope(body)
	}
	if err != nil {
		return none, err
	}
	return decode[Request](body)
}

func unary[Request, Answer any](c *rpc, serve func(context.Context, Request) (Answer, error)) {
	request, err := receive[Request](c, unaryType)
	if err != nil {
		c.finish(err)
		return
	}
	result, err := serve(c.Context(), request)
	if err != nil {
		c.finish(err)
		return
	}
	answer(c.w, http.StatusOK, result)
}

func streaming[Request any](c *rpc, serve func(*rpc, Request) error) {
	request, err := receive[Request](c, streamType)
	if err == nil {
		err = serve(c, request)
	}
	c.finish(err)
}

// empty is a message with no fields.
type empty struct{}
