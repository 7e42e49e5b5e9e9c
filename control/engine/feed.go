package engine

import (
	"context"
	"net/netip"
	"time"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/routing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Feed is one session of a node, as the engine sees it. It notes which pods have changed, not how,
// so a slow agent costs bounded memory and gets only the latest.
type Feed struct {
	engine  *Engine
	node    string
	record  *state.Node
	view    *routing.View
	changed chan struct{}
	ended   chan struct{}
	news    News
}

// News is what a node has yet to be told.
type News struct {
	// Snapshot asks for all of its pods, and Node for what control has decided about it.
	Snapshot, Node bool
	// Operations asks for its work on volumes.
	Operations bool
	// Pods holds the ids of those that were assigned, changed or withdrawn.
	Pods map[string]bool
	// Network is nil if the node's part of it has not changed.
	Network *link.Network
	// Held reports whether a pod, or its stop, must wait for other nodes. There is news of it again when it need not.
	Held func(pod string) (start, stop bool)
}

var errSuperseded = api.Errorf(api.Unavailable, "the node's session is over")

// Attach starts a node's session, and ends any earlier one. control lists control's own addresses.
func (e *Engine) Attach(ctx context.Context, node string, control ...netip.Addr) (*Feed, error) {
	f := &Feed{engine: e, node: node, changed: make(chan struct{}, 1), ended: make(chan struct{}), news: News{Snapshot: true, Node: true}}
	loop.Wake(f.changed)
	return f, e.Write(ctx, func(s *state.State, at state.Moment) error {
		if s.Nodes[node] == nil {
			return errSuperseded
		}
		e.feeds[node].end(s, at.Now, true)
		e.feeds[node], f.record, f.view = f, s.Nodes[node], e.routes.Open(node, control, func() { loop.Wake(f.changed) })
		f.record.Rejoining.Pods = nil
		return nil
	})
}

func (f *Feed) end(s *state.State, heard time.Time, hungUp bool) {
	if f != nil && f.engine.feeds[f.node] == f {
		f.close()
		reconcile.Disconnect(s, f.record, heard, hungUp)
	}
}

func (f *Feed) close() {
	close(f.ended)
	delete(f.engine.feeds, f.node)
	f.engine.routes.Close(f.node)
}

// Detach ends the session. The node's silence counts from when it was last heard.
func (f *Feed) Detach(heard time.Time, hungUp bool) {
	_ = f.engine.Write(context.Background(), func(s *state.State, _ state.Moment) error {
		f.end(s, heard, hungUp)
		return nil
	})
}

// Changed receives when there is news.
func (f *Feed) Changed() <-chan struct{} { return f.changed }

// Ended is closed when the session no longer counts.
func (f *Feed) Ended() <-chan struct{} { return f.ended }

// Report takes in what the node says. An end of a pod is durable when it returns.
func (f *Feed) Report(ctx context.Context, reports ...link.Report) error {
	return f.engine.Write(ctx, func(s *state.State, at state.Moment) error {
		if f.engine.feeds[f.node] != f || s.Nodes[f.node] != f.record {
			return errSuperseded
		}
		for _, report := range reports {
			reconcile.Report(s, f.record, report, at.Now)
			if report.Network != nil {
				f.engine.release(f.engine.routes.Applied(f.node, report.Network.Applied))
			}
		}
		return nil
	})
}

// Take hands the news over, with the committed state that it is about. Only one goroutine may call it.
// After a restore there is none, until that is confirmed and the node has reported.
func (f *Feed) Take(read func(*state.State, *state.Node, News) error) error {
	return f.engine.Read(func(s *state.State) error {
		if f.engine.feeds[f.node] != f {
			return errSuperseded
		}
		if f.record.Rejoining.Unchecked {
			return read(s, f.record, News{Held: f.engine.routes.Held})
		}
		news := f.news
		f.news = News{}
		news.Network, news.Held = f.view.Take(), f.engine.routes.Held
		return read(s, s.Nodes[f.node], news)
	})
}

func (f *Feed) note(pods []string) {
	if f == nil {
		return
	}
	if f.news.Pods == nil {
		f.news.Pods = map[string]bool{}
	}
	for _, pod := range pods {
		f.news.Pods[pod] = true
	}
	loop.Wake(f.changed)
}

func (f *Feed) noteOperations() {
	if f != nil {
		f.news.Operations = true
		loop.Wake(f.changed)
	}
}

func (f *Feed) noteNode() {
	if f != nil {
		f.news.Node = true
		loop.Wake(f.changed)
	}
}
