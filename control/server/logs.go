package server

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/zero/zero/control/history"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// quietLogs is how long a followed log's answer waits for a refusal, before it starts with nothing to show.
const quietLogs = 250 * time.Millisecond

var errAccessOfPods = api.InvalidField("access", "exclusive",
	"reads a log of the whole workload; leave out unit, container, pod and previous")

func (s *Server) unitLogs(c call) error {
	to, err := s.target(c, false)
	if err != nil {
		return err
	}
	query := c.query()
	logs := &link.LogsCall{Container: query.container(to.pod), Tail: query.number("tail", -1, -1, math.MaxInt32),
		Follow: query.flag("follow")}
	if err := query.err(); err != nil {
		return err
	}
	return answerWithLogs(c, func(send func([]byte) error) error {
		agent, err := s.Hub.Call(c.Context(), to.node, link.Call{Pod: to.id, Logs: logs})
		if err != nil {
			return err
		}
		defer agent.Close()
		if logs.Follow {
			defer time.AfterFunc(quietLogs, func() { _ = send(nil) }).Stop()
		}
		return copyOutput(c.Context(), agent, send)
	})
}

func (s *Server) listLogSources(c call, _ api.None) (api.LogSources, error) {
	query := c.query()
	want := history.Selection{
		Namespace: c.PathValue("namespace"), Workload: c.PathValue("name"), Unit: query.name("unit"), Container: query.name("container"),
		Access: query.flag("access"),
	}
	if want.Access && want.Unit+want.Container != "" {
		return api.LogSources{}, errAccessOfPods
	}
	if err := query.err(); err != nil {
		return api.LogSources{}, err
	}
	view, w, absent := s.awaitChange(c)
	list, err := history.Sources(view, want)
	if absent == nil {
		list.Version = s.version(view, w)
	}
	return list, err
}

func (s *Server) readLogs(c call) error {
	query, err := decodeBody[api.LogQuery](c)
	if err != nil {
		return err
	}
	view := s.Engine.View()
	if err := c.checkUnchanged(view); err != nil {
		return err
	}
	namespace, err := view.Namespace(c.PathValue("namespace"))
	if err != nil {
		return err
	}
	if _, err := view.Node(query.Node); err != nil {
		return err
	}
	switch {
	case query.Access && (query.Unit+query.Container+query.Pod != "" || query.Previous):
		return errAccessOfPods
	case query.Previous && query.Follow:
		return api.InvalidField("follow", "exclusive", "has no effect with previous, since that run has ended; leave it out")
	case query.Tail != nil && (len(query.Cursors) > 0 || query.Pod != ""):
		return api.InvalidField("tail", "exclusive", "has no effect with cursors or pod; leave it out")
	case query.Pod != "":
		return s.readFirstReleaseLogs(c, view, query)
	}
	request := link.Call{WorkloadLogs: &link.WorkloadLogsCall{NamespaceID: namespace.ID, Workload: c.PathValue("name"), Query: query}}
	return answerWithLogs(c, func(send func([]byte) error) error { return s.callForOutput(c.Context(), query.Node, request, send) })
}

func (s *Server) callForOutput(ctx context.Context, node string, request link.Call, send func([]byte) error) error {
	agent, err := s.Hub.Call(ctx, node, request)
	if err != nil {
		return err
	}
	defer agent.Close()
	return copyOutput(ctx, agent, send)
}

// answerWithLogs answers with what produce sends, or with its error if it has sent nothing.
func answerWithLogs(c call, produce func(send func([]byte) error) error) error {
	liftWriteTimeout(c.w)
	out := &logAnswer{w: c.w}
	err := produce(out.send)
	if started := out.end(); started && err != nil {
		panic(http.ErrAbortHandler) // the one way left to tell the reader that the log is not whole
	}
	return err
}

// logAnswer sends its status as late as it can, so that an agent's refusal can still become an HTTP error.
type logAnswer struct {
	w              http.ResponseWriter
	mutex          sync.Mutex
	started, ended bool
}

func (a *logAnswer) send(lines []byte) error {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.ended {
		return nil
	}
	if !a.started {
		a.started = true
		a.w.Header().Set("Content-Type", "application/x-ndjson")
	}
	if _, err := a.w.Write(lines); err != nil {
		return err
	}
	return http.NewResponseController(a.w).Flush()
}

func (a *logAnswer) end() (started bool) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.ended = true
	return a.started
}
