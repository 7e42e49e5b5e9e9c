package server

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// readFirstReleaseLogs answers a LogQuery from an agent of protocol 1, which can only send one pod's log, from its start.
func (s *Server) readFirstReleaseLogs(c call, view state.View, query api.LogQuery) error {
	u := view.UnitOfPod(query.Node, query.Pod)
	if u == nil || u.WorkloadID != query.WorkloadID || u.WorkloadKey != state.Key(c.PathValue("namespace"), c.PathValue("name")) {
		return api.Errorf(api.NotFound, "a pod is no longer on the node %s, whose agent is too old to keep its logs; upgrade Zero there",
			query.Node)
	}
	if query.Previous {
		return api.Errorf(api.Conflict, "the agent of the node %s is too old to tell runs apart; upgrade Zero there", query.Node)
	}
	containers := u.Content().Pod.Containers
	index := slices.IndexFunc(containers, func(c spec.Container) bool {
		return c.Name == query.Container || query.Container == "" && c.Role == spec.Main
	})
	return answerWithLogs(c, func(send func([]byte) error) error {
		log := lineConverter{query: query, unit: u.Key, send: send}
		if index < 0 || query.Cursors[query.Pod] == api.LogEnd {
			return log.write(api.LogChunk{Start: &api.LogStart{Cursors: query.Cursors}}, api.LogChunk{CaughtUp: true})
		}
		read := func(follow bool) error {
			log.seen, log.unparsed = linePosition{}, nil
			logs := &link.LogsCall{Container: containers[index].Name, Tail: -1, Follow: follow}
			return s.callForOutput(c.Context(), query.Node, link.Call{Pod: query.Pod, Logs: logs}, log.convert)
		}
		_, _ = fmt.Sscanf(query.Cursors[query.Pod], "%d:%d", &log.sent.time, &log.sent.count) // without a cursor it starts at zero
		log.start = &api.LogStart{Logs: 1, Cursors: query.Cursors}
		if err := read(false); err != nil {
			return err
		}
		if err := log.write(api.LogChunk{CaughtUp: true}); err != nil || !query.Follow {
			return err
		}
		if err := read(true); err != nil {
			return err
		}
		return log.write(api.LogChunk{Pod: query.Pod, Cursor: api.LogEnd})
	})
}

// linePosition is the latest time among some lines, and how many of them came from the first that has it.
type linePosition struct {
	time  int64
	count int
}

// lineConverter turns lines into chunks, and leaves out those that have been sent.
type lineConverter struct {
	query api.LogQuery
	unit  string
	send  func([]byte) error
	// start goes before the first chunk.
	start      *api.LogStart
	seen, sent linePosition
	// unparsed is the beginning of a line that a message has cut.
	unparsed []byte
}

func (l *lineConverter) convert(data []byte) error {
	data = append(l.unparsed, data...)
	whole := bytes.LastIndexByte(data, '\n') + 1
	var chunks []api.LogChunk
	for text := range bytes.Lines(data[:whole]) {
		var line api.LogLine
		if err := json.Unmarshal(text, &line); err != nil {
			return err
		}
		chunk := api.LogChunk{Time: line.Time, Unit: l.unit, Pod: l.query.Pod, Stream: line.Stream, Text: line.Text}
		at := line.Time.UnixNano()
		if l.seen.time == 0 && l.sent.time != 0 && at > l.sent.time {
			chunk.Missing = &api.LogGap{Reason: api.GapRotated}
		}
		if at > l.seen.time {
			l.seen = linePosition{time: at}
		}
		l.seen.count++
		if cmp.Or(cmp.Compare(l.seen.time, l.sent.time), l.seen.count-l.sent.count) <= 0 || line.Time.Before(l.query.Since) {
			continue
		}
		if !line.Partial {
			chunk.Text += "\n"
		}
		l.sent, chunk.Cursor = l.seen, fmt.Sprintf("%d:%d", l.seen.time, l.seen.count)
		chunks = append(chunks, chunk)
	}
	l.unparsed = data[whole:]
	return l.write(chunks...)
}

func (l *lineConverter) write(chunks ...api.LogChunk) error {
	if l.start != nil {
		chunks, l.start = slices.Insert(chunks, 0, api.LogChunk{Start: l.start}), nil
	}
	var text bytes.Buffer
	encoder := jsontext.NewEncoder(&text)
	for _, chunk := range chunks {
		if err := json.MarshalEncode(encoder, &chunk); err != nil {
			return err
		}
	}
	return l.send(text.Bytes())
}
