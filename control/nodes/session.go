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

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// pingTimes are short enough that nodes which go silent together have all been noticed before the first counts as lost.
func (h *Hub) pingTimes() (period, timeout time.Duration) {
	return h.engine.Patience.Lost * 15 / 100, h.engine.Patience.Lost * 65 / 100
}

type session struct {
	hub   *Hub
	conn  *websocket.Conn
	feed  *engine.Feed
	calls chan link.Call
	heard atomic.Pointer[time.Time]
	// reports are read ahead, so that those that come during one commit share the next.
	reports chan inbound
	// room is the memory that those may take.
	room *semaphore.Weighted
	// revisions holds, by pod, the revision that the node has been sent.
	revisions map[string]int
	// protocol is the newest that the agent speaks.
	protocol int
}

// Session serves a node's WebSocket until either end goes.
func (h *Hub) Session(w http.ResponseWriter, r *http.Request) error {
	name, err := h.Identify(r)
	if api.Is(err, api.Unauthorized) {
		h.readmit(r)
		name, err = h.Identify(r)
	}
	if err == nil {
		err = h.checkRelease(r, name)
	}
	if err != nil {
		return err
	}
	if err := h.engine.CheckPosition(r.Context(), name, link.ParsePosition(r.URL.Query().Get(link.PositionParameter))); err != nil {
		return err
	}
	s := &session{hub: h, calls: make(chan link.Call), reports: make(chan inbound, readAhead), room: semaphore.NewWeighted(sessionBytes),
		revisions: map[string]int{}, protocol: link.ReleaseOf(r.URL.Query()).Newest}
	conn, err := accept(w, r, &websocket.AcceptOptions{OnPingReceived: s.catchUp})
	if conn == nil {
		return err
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(link.MaxMessageBytes)
	s.conn = conn
	s.heard.Store(new(time.Now()))
	s.feed, err = h.engine.Attach(r.Context(), name, h.ownAddresses(r)...)
	if err == nil {
		h.register(name, s)
		group, ctx := errgroup.WithContext(r.Context())
		for _, serve := range []func(context.Context) error{s.receive, s.takeIn, s.send, s.ping} {
			group.Go(func() error { return serve(ctx) })
		}
		err = group.Wait()
		h.unregister(name, s)
		s.feed.Detach(*s.heard.Load(), hungUp(err))
	}
	_ = conn.CloseNow()
	if h.isNews(r.Context(), name, err) {
		slog.Info("a node's session has ended", "node", name, "cause", err)
	}
	return nil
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
	if !loop.Sleep(ctx, h.engine.Patience.Lost) {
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
		var update link.Update
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.feed.Ended():
			return context.Canceled
		case call := <-s.calls:
			calls = append(calls, call)
		case <-s.feed.Changed():
		}
		// A call takes the news along, so that it never arrives ahead of its pod.
		if err := s.feed.Take(func(cluster *state.State, node *state.Node, news engine.News) error {
			calls = slices.DeleteFunc(calls, func(call link.Call) bool {
				held, _ := news.Held(call.Pod)
				if !held {
					update.Calls = append(update.Calls, call)
				}
				return !held
			})
			return s.hub.describe(&update, cluster, node, news, s.revisions)
		}); err != nil {
			return err
		}
		if update.Node == nil && update.Network == nil && update.Operations == nil &&
			len(update.Pods)+len(update.Withdrawn)+len(update.Calls) == 0 {
			continue
		}
		for i, revision := range update.Revisions {
			update.Revisions[i].Pod = link.PodForProtocol(revision.Pod, s.protocol)
		}
		update.Position = s.hub.engine.Position()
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
