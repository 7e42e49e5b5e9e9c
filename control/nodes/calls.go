package nodes

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

const dialBackTimeout = 15 * time.Second

type pendingCall struct {
	node      string
	answer    chan *wsstream.Stream
	abandoned <-chan struct{}
}

// Call asks a node to dial back, and returns the agent's end of the stream.
func (h *Hub) Call(ctx context.Context, node string, call link.Call) (*wsstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialBackTimeout)
	defer cancel()
	call.ID = rand.Text()
	pending := &pendingCall{node: node, answer: make(chan *wsstream.Stream), abandoned: ctx.Done()}
	h.mutex.Lock()
	s := h.sessions[node]
	h.calls[call.ID] = pending
	h.mutex.Unlock()
	defer h.takeCall(call.ID, node)
	if s == nil {
		return nil, errAway(node)
	}
	for unsent := s.calls; ; {
		select {
		case unsent <- call:
			unsent = nil
		case stream := <-pending.answer:
			return stream, nil
		case <-s.feed.Ended():
			return nil, errAway(node)
		case <-ctx.Done():
			return nil, api.Errorf(api.Unavailable, "the node %s did not answer in %v; see its agent's log", node, dialBackTimeout)
		}
	}
}

func errAway(node string) error {
	return api.Errorf(api.Unavailable, "the node %s is not connected; check that its agent runs and can reach control", node)
}

// takeCall takes a call that waits for a node, once.
func (h *Hub) takeCall(id, node string) *pendingCall {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	pending := h.calls[id]
	if pending == nil || pending.node != node {
		return nil
	}
	delete(h.calls, id)
	return pending
}

// DialBack takes an agent's answer to a call.
func (h *Hub) DialBack(w http.ResponseWriter, r *http.Request) error {
	node, err := h.Identify(r)
	if err != nil {
		return err
	}
	pending := h.takeCall(strings.TrimPrefix(r.URL.Path, link.CallPath), node)
	if pending == nil {
		return api.Errorf(api.NotFound, "no such call waits for this node")
	}
	conn, err := Accept(w, r)
	if conn == nil {
		return err
	}
	select {
	case pending.answer <- wsstream.New(conn):
	case <-pending.abandoned:
		_ = conn.CloseNow()
	}
	return nil
}

// CheckUpgrade refuses a request that does not ask for a WebSocket.
func CheckUpgrade(r *http.Request) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return api.Errorf(api.Invalid, "this route is a WebSocket; call it with a WebSocket client")
	}
	return nil
}

// Accept upgrades a request. With neither a connection nor an error, the request has been refused already.
func Accept(w http.ResponseWriter, r *http.Request) (*websocket.Conn, error) {
	return accept(w, r, nil)
}

func accept(w http.ResponseWriter, r *http.Request, options *websocket.AcceptOptions) (*websocket.Conn, error) {
	if err := CheckUpgrade(r); err != nil {
		return nil, err
	}
	conn, _ := websocket.Accept(w, r, options)
	return conn, nil
}
