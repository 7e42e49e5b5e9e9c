package server

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// target is the pod that a stream goes to.
type target struct {
	id, node string
	pod      *spec.Pod
}

func (s *Server) target(c call, needsLive bool) (target, error) {
	view := s.Engine.View()
	u, err := c.unit(view)
	if err != nil {
		return target{}, err
	}
	if needsLive && u.Pod.Live() && u.Expiry.Passed(time.Now()) { // its node may have dropped the pod already
		return target{}, api.Errorf(api.Conflict, "the unit %s has expired: its time to live has passed", u.Key)
	}
	if u.Pod == nil || needsLive && !u.Pod.Live() {
		shown := status.Unit(view, u)
		return target{}, api.Errorf(api.Conflict, "the unit %s has no running pod: %s",
			u.Key, strings.TrimSuffix(string(shown.State)+": "+shown.Reason, ": "))
	}
	return target{u.Pod.ID, u.Pod.Node, u.Content().Pod.WithLeases(u.Pod.Leases)}, nil
}

func (q *query) container(pod *spec.Pod) string {
	name := q.name("container")
	var names []string
	for _, c := range pod.Containers {
		if c.Name == name || name == "" && c.Role == spec.Main {
			return c.Name
		}
		names = append(names, c.Name)
	}
	q.faults = append(q.faults, strict.Fault{Field: "container", Rule: "reference", Allowed: names,
		Message: fmt.Sprintf("the pod has no container %.80q; it has %s", name, strict.List(names, "and"))})
	return ""
}

func (q *query) tcpPort(pod *spec.Pod) int {
	name := q.Get("port")
	if _, err := strconv.Atoi(name); err == nil {
		return q.number("port", 0, 1, math.MaxUint16)
	}
	var names []string
	for _, listen := range pod.TCPListens() {
		if listen.Name == name {
			return int(listen.Port)
		}
		names = append(names, listen.Name)
	}
	q.faults = append(q.faults, strict.Fault{Field: "port", Rule: "reference", Allowed: names,
		Message: fmt.Sprintf("the pod listens on no tcp port named %.80q; give such a name, or a number%s",
			name, strict.Suggest(name, names))})
	return 0
}

// copyOutput passes on an agent's output, and then nothing if its result is a success.
func copyOutput(ctx context.Context, agent *wsstream.Stream, send func([]byte) error) error {
	for {
		channel, data, err := agent.Receive(ctx)
		switch {
		case err != nil:
			return errNodeGone
		case channel == api.ChannelOutput:
			if err := send(data); err != nil {
				return err
			}
		case channel == api.ChannelResult:
			var result api.Result
			if err := json.Unmarshal(data, &result); err != nil {
				return err
			}
			if result.Error != nil {
				return result.Error
			}
			return send(nil)
		}
	}
}

var errNodeGone = api.Errorf(api.Unavailable, "the connection to the node was cut; try again")

func (s *Server) unitExec(c call) error {
	to, err := s.target(c, true)
	if err != nil {
		return err
	}
	query := c.query()
	exec := query.command(to.pod, true)
	if err := query.err(); err != nil {
		return err
	}
	return s.relay(c, to.node, link.Call{Pod: to.id, Exec: &exec})
}

// command reads the parameters that exec and debug share.
func (q *query) command(pod *spec.Pod, required bool) link.ExecCall {
	exec := link.ExecCall{Container: q.container(pod), Command: q.Values["command"], Stdin: q.flag("stdin")}
	if q.flag("terminal") {
		exec.Terminal = &api.TerminalSize{Columns: q.number("columns", 80, 0, math.MaxUint16),
			Rows: q.number("rows", 24, 0, math.MaxUint16)}
	} else {
		q.refuse("without terminal=true", "columns", "rows")
	}
	unfit := func(word string) bool { return !utf8.ValidString(word) || strings.Contains(word, "\x00") }
	if (required || q.Has("command")) && q.Get("command") == "" || slices.ContainsFunc(exec.Command, unfit) {
		q.faults = append(q.faults,
			strict.Fault{Field: "command", Rule: "required", Message: "must name a program, and be UTF-8 text without NUL characters"})
	}
	return exec
}

func (s *Server) unitForward(c call) error {
	to, err := s.target(c, true)
	if err != nil {
		return err
	}
	query := c.query()
	forward := &link.ForwardCall{Port: query.tcpPort(to.pod)}
	if err := query.err(); err != nil {
		return err
	}
	return s.relay(c, to.node, link.Call{Pod: to.id, Forward: forward})
}

// relay passes messages between a caller and an agent until the agent's result, or until either goes.
func (s *Server) relay(c call, node string, request link.Call) error {
	if err := nodes.CheckUpgrade(c.Request); err != nil {
		return err
	}
	s.auditAccess(c, request)
	agent, err := s.Hub.Call(c.Context(), node, request)
	if err != nil {
		return err
	}
	return acceptAndRelay(c, agent)
}

func acceptAndRelay(c call, agent *wsstream.Stream) error {
	defer agent.Close()
	conn, err := nodes.Accept(c.w, c.Request)
	if conn != nil {
		relayStreams(c.Context(), wsstream.New(conn), agent)
	}
	return err
}

// relayStreams closes the caller's stream.
func relayStreams(ctx context.Context, caller, agent *wsstream.Stream) {
	var input sync.WaitGroup
	defer input.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer caller.Close()
	input.Go(func() {
		defer cancel()
		for {
			channel, data, err := caller.Receive(context.WithoutCancel(ctx)) // a cancelled read would close the stream before its result
			if err != nil {
				return
			}
			// On another channel, a caller could make a request of its own choice.
			if channel == api.ChannelInput || channel == api.ChannelInputEnd || channel == api.ChannelResize {
				// An agent that takes no more input may still have output and a result on their way.
				_ = agent.Send(ctx, channel, data)
			}
		}
	})
	for {
		result := api.Result{ExitCode: api.ExitUnknown, Error: errNodeGone}
		channel, data, err := agent.Receive(ctx)
		if err == nil && channel != api.ChannelResult {
			if caller.Send(ctx, channel, data) != nil {
				return
			}
			continue
		}
		if reported := (api.Result{}); err == nil && json.Unmarshal(data, &reported) == nil {
			result = reported
		}
		agent.Close()
		if refusal, ended := errors.AsType[*api.Error](context.Cause(ctx)); ended {
			sendRefusal(ctx, caller, refusal)
		} else {
			_ = caller.Finish(ctx, result)
		}
		return
	}
}

// sendRefusal tells a caller that its token has ended, unless it is slow to read.
func sendRefusal(ended context.Context, caller *wsstream.Stream, refusal *api.Error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), time.Second)
	defer cancel()
	_ = caller.Finish(ctx, api.Result{ExitCode: api.ExitUnknown, Error: refusal})
}
