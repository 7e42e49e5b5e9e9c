package nodes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/link"
)

// A node's streams of requests are kept for the next request, up to a number and for a time.
const (
	maxIdleStreams = 16
	idleStreamTime = 30 * time.Second
)

type idleStreams struct {
	mutex   sync.Mutex
	streams []idleStream
	closed  bool
}

type idleStream struct {
	stream *wsstream.Stream
	expiry *time.Timer
}

// take gives the stream that was last used, or nil.
func (i *idleStreams) take() *wsstream.Stream {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for len(i.streams) > 0 {
		last := i.streams[len(i.streams)-1]
		i.streams = slices.Delete(i.streams, len(i.streams)-1, len(i.streams))
		if last.expiry.Stop() {
			return last.stream
		}
	}
	return nil
}

func (i *idleStreams) keep(stream *wsstream.Stream) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if i.closed || len(i.streams) >= maxIdleStreams {
		stream.Close()
		return
	}
	i.streams = append(i.streams, idleStream{stream, time.AfterFunc(idleStreamTime, func() {
		stream.Close()
		i.mutex.Lock()
		defer i.mutex.Unlock()
		i.streams = slices.DeleteFunc(i.streams, func(idle idleStream) bool { return idle.stream == stream })
	})})
}

func (i *idleStreams) close() {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.closed = true
	for _, idle := range i.streams {
		idle.expiry.Reset(0)
	}
	i.streams = nil
}

// Request sends a request to a pod's node, and gives the stream on which it is answered.
// The caller closes that, or calls keep if it has read the result and sends nothing more.
func (h *Hub) Request(ctx context.Context, node string, request link.PodRequest) (_ *wsstream.Stream, keep func(), err error) {
	text, err := json.Marshal(request)
	if err != nil {
		return nil, nil, err
	}
	h.mutex.Lock()
	s := h.sessions[node]
	h.mutex.Unlock()
	if s == nil {
		return nil, nil, errAway(node)
	}
	stream := s.idle.take()
	if stream == nil {
		stream, err = h.Call(ctx, node, link.Call{Requests: true})
		if err != nil {
			return nil, nil, err
		}
	}
	last := max(len(text)-wsstream.MaxMessageBytes, 0)
	_, err = stream.Writer(ctx, link.ChannelRequestPart).Write(text[:last])
	if err != nil || stream.Send(ctx, link.ChannelRequest, text[last:]) != nil {
		stream.Close()
		return nil, nil, errAway(node)
	}
	return stream, func() { s.idle.keep(stream) }, nil
}
