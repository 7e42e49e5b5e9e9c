package calls

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/runtime/logs"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

const (
	// followInterval is how often a followed log is looked at. Another process writes it.
	followInterval = 50 * time.Millisecond
	// heartbeat is how often a follower of quiet logs hears that the node is still there.
	heartbeat = 5 * time.Second
)

var errStopping = api.Errorf(api.Unavailable, "the node's agent is stopping")

// Logs finds the logs of a node's pods.
type Logs struct {
	History *logs.History
	// Assigned lists those of a workload's pods that have not been withdrawn, or the open part of its access log.
	Assigned func(logs.Owner) []*logs.Pod
}

// of lists a workload's pods, oldest first. A pod is in the history before it stops being assigned, so none is missed.
func (l Logs) of(owner logs.Owner) []*logs.Pod {
	assigned := l.Assigned(owner)
	withdrawn := l.History.Of(owner)
	ids := make(map[string]bool, len(assigned))
	for _, p := range assigned {
		ids[p.ID] = true
	}
	return append(slices.DeleteFunc(slices.Clone(withdrawn), func(p *logs.Pod) bool { return ids[p.ID] }), assigned...)
}

// jsonLines sends values as lines of JSON, many to a message.
type jsonLines struct {
	*bufio.Writer
	encoder *jsontext.Encoder
}

func (c *call) jsonLines(ctx context.Context) jsonLines {
	out := bufio.NewWriterSize(c.stream.Writer(ctx, api.ChannelOutput), 64<<10)
	return jsonLines{out, jsontext.NewEncoder(out)}
}

func (c *call) workloadLogs(ctx context.Context, request *link.WorkloadLogsCall, from Logs) error {
	select {
	case <-from.History.Loaded():
	case <-ctx.Done():
		return errStopping
	}
	out := c.jsonLines(ctx)
	owner := logs.Owner{NamespaceID: request.NamespaceID, WorkloadID: request.Query.WorkloadID, Workload: request.Workload,
		Access: request.Query.Access}
	send := func(chunk *api.LogChunk) error {
		if owner.Access && chunk.Pod != "" {
			chunk.Node = request.Query.Node
		}
		return json.MarshalEncode(out.encoder, chunk)
	}
	pods := from.of(owner)
	merger, err := logs.NewMerger(request.Query, pods, send)
	if err != nil {
		return err
	}
	defer merger.Close()
	for lastSent := (time.Time{}); ; pods = from.of(owner) {
		sent, err := merger.CatchUp(pods)
		if err == nil && (sent || time.Since(lastSent) > heartbeat) {
			lastSent, err = time.Now(), send(&api.LogChunk{CaughtUp: true})
		}
		if err := errors.Join(err, out.Flush()); err != nil || !request.Query.Follow {
			return err
		}
		if !loop.Sleep(ctx, followInterval) {
			return errStopping
		}
	}
}

func (c *call) logs(ctx context.Context, request *link.LogsCall) error {
	dir, err := c.pod.LogDir(request.Container)
	if err != nil {
		return err
	}
	reader, err := logs.NewReader(dir, request.Tail)
	if err != nil {
		return err
	}
	defer reader.Close()
	out := c.jsonLines(ctx)
	for last := !request.Follow; ; {
		if err := sendLines(out, reader); err != nil || last {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.pod.Ended():
			last = true
		case <-time.After(followInterval):
		}
	}
}

// sendLines sends what the log holds now.
func sendLines(out jsonLines, reader *logs.Reader) error {
	for {
		chunk, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil {
			return err
		}
		for _, line := range chunk.Lines() {
			if err := json.MarshalEncode(out.encoder, &line); err != nil {
				return err
			}
		}
	}
}
