package nodes

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/zero/zero/control/feed"
	"github.com/zero/zero/control/liveness"
	"github.com/zero/zero/control/reports"
	"github.com/zero/zero/control/routing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

// pingTimes are short enough that nodes which go silent together have all been noticed before the first counts as lost.
func (h *Hub) pingTimes() (period, timeout time.Duration) {
	return h.LostAfter * 15 / 100, h.LostAfter * 65 / 100
}

type session struct {
	hub     *Hub
	node    string
	id      int64
	conn    *websocket.Conn
	feed    *feed.Feed
	encoder feed.Encoder
	calls   chan link.Call
	idle    idleStreams
	heard   atomic.Pointer[time.Time]
	// reports are read ahead, so that those that come during one commit share the next.
	reports chan inbound
	// room is the memory that those may take.
	room *semaphore.Weighted
}

// Session serves a node's WebSocket until either end goes.
func (h *Hub) Session(w http.ResponseWriter, r *http.Request) error {
	name, err := h.admit(r)
	if err != nil {
		return err
	}
	s := &session{
		hub: h, node: name, calls: make(chan link.Call), reports: make(chan inbound, readAhead), room: semaphore.NewWeighted(sessionBytes),
		encoder: feed.Encoder{Node: name, Protocol: link.ReleaseOf(r.URL.Query()).Newest, Vault: h.Vault,
			PodTokenLifetime: h.PodTokenLifetime},
	}
	s.conn, err = accept(w, r, &websocket.AcceptOptions{OnPingReceived: s.catchUp})
	if s.conn == nil {
		return err
	}
	s.conn.SetReadLimit(link.MaxMessageBytes)
	err = s.serve(r)
	_ = s.conn.CloseNow()
	if h.isNews(r.Context(), name, err) {
		slog.Info("a node's session has ended", "node", name, "cause", err)
	}
	return nil
}

// serve says why the session ended.
func (s *session) serve(r *http.Request) error {
	h := s.hub
	s.heard.Store(new(time.Now()))
	if err := h.Engine.UpdateUntilStored(r.Context(), func(tx *state.Tx) (err error) {
		s.id, err = liveness.BeginSession(tx, s.node, s.encoder.Protocol)
		return err
	}); err != nil {
		return err
	}
	s.feed = h.Feeds.Open(s.node, s.id, h.ownAddresses(r))
	h.register(s.node, s)
	group, ctx := errgroup.WithContext(r.Context())
	for _, serve := range []func(context.Context) error{s.receive, s.takeIn, s.send, s.ping} {
		group.Go(func() error { return serve(ctx) })
	}
	cause := group.Wait()
	h.unregister(s.node, s)
	s.idle.close()
	_ = s.conn.CloseNow()
	// This fails only if control is stopping, which ends every session.
	_ = h.Engine.UpdateUntilStored(r.Context(), func(tx *state.Tx) error {
		liveness.EndSession(tx, s.node, s.id, *s.heard.Load(), hungUp(cause))
		return nil
	})
	return cause
}

// ownAddresses lists control's, with the one that a request came in at.
func (h *Hub) ownAddresses(r *http.Request) []netip.Addr {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return append([]netip.Addr{local.AddrPort().Addr().Unmap()}, h.Addresses...)
}

func hungUp(cause error) bool {
	return errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET) || errors.Is(cause, syscall.EPIPE) ||
		websocket.CloseStatus(cause) != -1
}

// isNews reports whether the end of a session is worth a line in the log. An agent that
// hangs up is, only if it stays away while control goes on.
func (h *Hub) isNews(ctx context.Context, name string, cause error) bool {
	if !hungUp(cause) {
		return ctx.Err() == nil
	}
	if !loop.Sleep(ctx, h.LostAfter) {
		return false
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.sessions[name] == nil
}

func (h *Hub) register(name string, s *session) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	select {
	case <-s.feed.Ended(): // a newer session has overtaken this one
	default:
		h.sessions[name] = s
	}
}

func (h *Hub) unregister(name string, s *session) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.sessions[name] == s {
		delete(h.sessions, name)
	}
}

func (s *session) send(ctx context.Context) error {
	var calls []link.Call
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.feed.Ended():
			return context.Canceled
		case call := <-s.calls:
			calls = append(calls, call)
		case <-s.feed.Changed():
		}
		news, ok := s.feed.Take()
		if !ok {
			return reports.ErrSessionOver
		}
		update, err := s.encoder.Encode(news)
		if err != nil {
			return err
		}
		// A call takes the news along, so that it never arrives ahead of its pod.
		calls = slices.DeleteFunc(calls, func(call link.Call) bool {
			due := news.Delays[call.Pod] != routing.DelayStart
			if due {
				update.Calls = append(update.Calls, call)
			}
			return due
		})
		if update.Node == nil && update.Network == nil && update.Operations == nil &&
			len(update.Pods)+len(update.Withdrawn)+len(update.Calls) == 0 {
			continue
		}
		update.Position = s.hub.Store.Position()
		message, err := json.Marshal(update)
		if err == nil {
			err = s.conn.Write(ctx, websocket.MessageText, message)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) ping(ctx context.Context) error {
	period, timeout := s.hub.pingTimes()
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.feed.Ended(): // send may be stuck in a write
			return context.Canceled
		case <-ticker.C:
		}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := s.conn.Ping(bounded)
		cancel()
		if err != nil {
			return err
		}
		s.heard.Store(new(time.Now()))
	}
}
