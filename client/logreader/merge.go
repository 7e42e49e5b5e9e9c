package logreader

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// reorderWindow is how long a followed chunk waits for earlier ones from other nodes.
const reorderWindow = 200 * time.Millisecond

// merger writes the chunks of several inputs in time order.
type merger struct {
	out Output
	// tail, if set, is how many lines to keep of the backlog. They wait in held, and heldLines counts them.
	tail      *int
	held      []api.LogChunk
	heldLines int
	// previous keeps only the input whose run ended last. foundRun says whether any has one.
	previous, foundRun bool

	wake     chan struct{}
	mu       sync.Mutex
	inputs   []*input
	complete bool
}

// input is the chunks of one source on their way to the merger.
type input struct {
	batches chan batch
	wake    chan<- struct{}

	// The rest belongs to the merger.
	batch
	// inBacklog means that it has yet to send all that was logged before the start, so nothing may overtake it.
	inBacklog  bool
	closed     bool
	runEndedAt time.Time
	// ignored means that another has a later run.
	ignored bool
}

type batch struct {
	chunks  []api.LogChunk
	arrived time.Time
}

func newMerger(out Output) *merger { return &merger{out: out, wake: make(chan struct{}, 1)} }

func (m *merger) addInput(inBacklog bool) *input {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The buffer holds what a node sends within reorderWindow.
	in := &input{batches: make(chan batch, 8), wake: m.wake, inBacklog: inBacklog}
	m.inputs = append(m.inputs, in)
	return in
}

func (m *merger) noMoreInputs() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.complete = true
	loop.Wake(m.wake)
}

func (in *input) put(ctx context.Context, chunks []api.LogChunk) {
	select {
	case in.batches <- batch{chunks, time.Now()}:
		loop.Wake(in.wake)
	case <-ctx.Done():
	}
}

func (in *input) close() {
	close(in.batches)
	loop.Wake(in.wake)
}

// peek gives the next chunk that is to be written, or nil if none has arrived.
func (in *input) peek() *api.LogChunk {
	for !in.closed {
		if len(in.chunks) == 0 {
			select {
			case next, open := <-in.batches:
				in.batch, in.closed = next, !open
				continue
			default:
				return nil
			}
		}
		switch chunk := &in.chunks[0]; {
		case chunk.Start != nil:
			in.runEndedAt = chunk.Start.RunEndedAt
		case chunk.CaughtUp:
			in.inBacklog = false
		case !in.ignored || chunk.Missing != nil && chunk.Missing.Reason == api.GapUnreachable:
			return chunk
		}
		in.chunks = in.chunks[1:]
	}
	in.inBacklog = false
	return nil
}

// run returns once all inputs are closed and written.
func (m *merger) run(ctx context.Context) error {
	for ctx.Err() == nil {
		m.mu.Lock()
		inputs, complete := m.inputs, m.complete
		m.mu.Unlock()
		next, wait, over := m.choose(inputs)
		if m.tail != nil && !slices.ContainsFunc(inputs, func(in *input) bool { return in.inBacklog }) {
			if err := m.release(); err != nil {
				return err
			}
		}
		if next != nil {
			if err := m.write(&next.chunks[0]); err != nil {
				return err
			}
			next.chunks = next.chunks[1:]
			continue
		}
		if err := m.out.Flush(); err != nil || over && complete {
			return err
		}
		select {
		case <-m.wake:
		case <-wait:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// choose gives the input whose chunk is next. Without one it gives a timer to wait for, if any, and says whether all are closed.
func (m *merger) choose(inputs []*input) (next *input, wait <-chan time.Time, over bool) {
	quiet := false
	for _, in := range inputs {
		switch chunk := in.peek(); {
		case chunk == nil && in.inBacklog:
			return nil, nil, false
		case chunk == nil:
			quiet = quiet || !in.closed
		case next == nil || chunk.Time.Before(next.chunks[0].Time):
			next = in
		}
	}
	if m.previous {
		m.keepLastRun(inputs)
		return m.choose(inputs)
	}
	if next == nil {
		return nil, nil, !quiet
	}
	// A node that has a backlog, or sends more than its buffer holds, is behind the others rather than ahead of them.
	if quiet && !next.inBacklog && len(next.batches) < cap(next.batches) {
		if left := reorderWindow - time.Since(next.arrived); left > 0 {
			return nil, time.After(left), false
		}
	}
	return next, nil, false
}

// keepLastRun is called once each input has sent its start.
func (m *merger) keepLastRun(inputs []*input) {
	var last time.Time
	for _, in := range inputs {
		if in.runEndedAt.After(last) {
			last = in.runEndedAt
		}
	}
	for _, in := range inputs {
		in.ignored = in.runEndedAt.Before(last)
	}
	m.previous, m.foundRun = false, !last.IsZero()
}

func (m *merger) write(chunk *api.LogChunk) error {
	if m.tail == nil || chunk.Missing != nil && chunk.Missing.Reason == api.GapUnreachable {
		return m.out.Write(chunk)
	}
	m.held, m.heldLines = append(m.held, *chunk), m.heldLines+strings.Count(chunk.Output(), "\n")
	for m.heldLines > *m.tail {
		oldest := &m.held[0]
		output := oldest.Output()
		for m.heldLines > *m.tail && output != "" {
			var whole bool
			_, output, whole = strings.Cut(output, "\n")
			if whole {
				m.heldLines--
			}
			if oldest.Number > 0 {
				oldest.Number++
			}
		}
		oldest.Missing = nil
		oldest.SetOutput(output)
		if output == "" {
			m.held = m.held[1:]
		}
	}
	return nil
}

// release writes the tail of the backlog.
func (m *merger) release() error {
	for i := range m.held {
		if err := m.out.Write(&m.held[i]); err != nil {
			return err
		}
	}
	m.tail, m.held = nil, nil
	return nil
}
