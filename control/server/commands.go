package server

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func (s *Server) addCommandRoutes(needs permission) {
	serve(s, api.RunCommand, needs, s.runCommand)
	s.guard(api.StreamCommand.Endpoint, needs, s.streamCommand)
	serve(s, api.ListCommands, needs, s.listCommands)
	serve(s, api.GetCommand, needs, s.getCommand)
	s.guard(api.AttachCommand.Endpoint, needs, s.attachCommand)
	serve(s, api.FeedCommand, needs, func(c call, in api.CommandInput) (api.None, error) {
		input, _ := in.Encoding.Decode(in.Stdin) // Check has decoded it
		return s.controlCommand(c, link.ControlRequest{Feed: true, CloseInput: in.Close}, input)
	})
	serve(s, api.ResizeCommand, needs, func(c call, size api.TerminalSize) (api.None, error) {
		return s.controlCommand(c, link.ControlRequest{Resize: &size}, nil)
	})
	serve(s, api.SignalCommand, needs, func(c call, in api.CommandSignal) (api.None, error) {
		return s.controlCommand(c, link.ControlRequest{Signal: spec.SignalNumber(in.Signal)}, nil)
	})
	serve(s, api.KillCommand, needs, func(c call, _ api.None) (api.None, error) {
		return s.controlCommand(c, link.ControlRequest{Kill: true}, nil)
	})
}

// startRequest names the command's container, and takes its stdin out.
func startRequest(command api.NewCommand, pod *spec.Pod) (_ *link.StartRequest, stdin []byte, _ error) {
	q := query{Values: url.Values{}}
	if command.Container != "" {
		q.Set("container", command.Container)
	}
	stdin, _ = command.Encoding.Decode(command.Stdin) // Check has decoded it
	command.Container, command.Stdin = q.container(pod), ""
	return &link.StartRequest{Command: command, StdinBytes: len(stdin)}, stdin, q.err()
}

// recordCommand records each command of a token with roles, and a principal's as recordBeside says.
func (s *Server) recordCommand(c call, command *api.NewCommand) (wait func()) {
	return s.recordBeside(c, fmt.Sprintf("%.200s %s", command.Command[0], inContainer(command.Container, command.User)), c.scope == nil)
}

func inContainer(container, user string) string {
	if user == "" {
		return "in " + container
	}
	return "in " + container + " as " + user
}

func (s *Server) runCommand(c call, in api.NewCommand) (api.CommandOutput, error) {
	to, err := s.requestTarget(c)
	if err != nil {
		return api.CommandOutput{}, err
	}
	start, stdin, err := startRequest(in, to.pod)
	if err != nil {
		return api.CommandOutput{}, err
	}
	start.Detach, start.MaxOutputBytes = in.Background, api.MaxAnswerOutputBytes+1
	defer s.recordCommand(c, &start.Command)()
	e := exchange{request: link.PodRequest{Start: start}}
	if len(stdin) > 0 {
		e.input = bytes.NewReader(stdin)
	}
	return s.gatherOutput(c, to, e, in.Encoding)
}

func (s *Server) gatherOutput(c call, to target, e exchange, encoding api.Encoding) (out api.CommandOutput, _ error) {
	outputs := map[api.Channel][]byte{}
	e.receive = func(channel api.Channel, data []byte) error {
		switch channel {
		case api.ChannelStarted: // a later status adds to the first
			return json.Unmarshal(data, &out.CommandStatus)
		case api.ChannelOutput, api.ChannelError:
			room := api.MaxAnswerOutputBytes - len(outputs[channel])
			outputs[channel], out.Truncated = append(outputs[channel], data[:min(len(data), room)]...), out.Truncated || len(data) > room
		}
		return nil
	}
	if err := s.exchange(c, to, e); err != nil {
		return out, err
	}
	out.Stdout, out.Stderr = encoding.Encode(outputs[api.ChannelOutput]), encoding.Encode(outputs[api.ChannelError])
	out.Truncated = out.Truncated || out.OutputOffset > 0
	return out, nil
}

func (s *Server) streamCommand(c call) error {
	to, err := s.requestTarget(c)
	if err != nil {
		return err
	}
	conn, err := nodes.Accept(c.w, c.Request)
	if conn == nil {
		return err
	}
	caller := wsstream.New(conn)
	agent, err := s.startStreamed(c, to, caller)
	if err != nil {
		sendRefusal(c.Context(), caller, api.AsError(err))
		return nil
	}
	defer agent.Close()
	relayStreams(c.Context(), caller, agent)
	return nil
}

// startStreamed sends the command of a caller's first message to its node.
func (s *Server) startStreamed(c call, to target, caller *wsstream.Stream) (*wsstream.Stream, error) {
	waiting, cancel := context.WithTimeout(c.Context(), 10*time.Second)
	defer cancel()
	channel, data, err := caller.Receive(waiting)
	if err != nil || channel != api.ChannelStart {
		return nil, api.Errorf(api.Invalid, "the first message must be the command, on channel %d", api.ChannelStart)
	}
	command, err := api.Decode[api.NewCommand](data)
	if err != nil {
		return nil, err
	}
	start, stdin, err := startRequest(command, to.pod)
	if err != nil {
		return nil, err
	}
	defer s.recordCommand(c, &start.Command)()
	agent, _, err := s.Hub.Request(c.Context(), to.node, link.PodRequest{Pod: to.id, Start: start})
	if err == nil {
		_, _ = agent.Writer(c.Context(), api.ChannelInput).Write(stdin) // the relay reports a broken stream
	}
	return agent, err
}

func (s *Server) listCommands(c call, _ api.None) (api.Commands, error) {
	to, err := s.requestTarget(c)
	if err != nil {
		return api.Commands{}, err
	}
	return exchangeForJSON[api.Commands](s, c, to, exchange{request: link.PodRequest{List: true}})
}

// commandID is the path's, in a form that JSON can carry.
func (c call) commandID() string {
	return fmt.Sprintf("%.40s", api.EncodingText.Encode([]byte(c.PathValue("id"))))
}

func (s *Server) getCommand(c call, _ api.None) (api.CommandOutput, error) {
	to, err := s.requestTarget(c)
	if err != nil {
		return api.CommandOutput{}, err
	}
	query := c.query()
	attach := &link.AttachRequest{ID: c.commandID(), KeptOnly: true, AfterEnd: query.flag("wait")}
	encoding := api.Encoding(query.Get("encoding"))
	if query.Has("encoding") && encoding != api.EncodingText && encoding != api.EncodingBase64 {
		return api.CommandOutput{}, api.InvalidField("encoding", "enum", "must be text or base64", "text", "base64")
	}
	if err := query.err(); err != nil {
		return api.CommandOutput{}, err
	}
	return s.gatherOutput(c, to, exchange{request: link.PodRequest{Attach: attach}}, encoding)
}

func (s *Server) attachCommand(c call) error {
	to, err := s.requestTarget(c)
	if err != nil {
		return err
	}
	query := c.query()
	attach := &link.AttachRequest{ID: c.commandID(), Offset: int64(query.number("offset", 0, -1, math.MaxInt))}
	for _, err := range []error{query.err(), nodes.CheckUpgrade(c.Request)} {
		if err != nil {
			return err
		}
	}
	s.recordBeside(c, "", false)()
	agent, _, err := s.Hub.Request(c.Context(), to.node, link.PodRequest{Pod: to.id, Attach: attach})
	if err != nil {
		return err
	}
	return acceptAndRelay(c, agent)
}

func (s *Server) controlCommand(c call, request link.ControlRequest, input []byte) (api.None, error) {
	to, err := s.requestTarget(c)
	if err != nil {
		return api.None{}, err
	}
	defer s.recordBeside(c, "", false)()
	request.ID = c.commandID()
	e := exchange{request: link.PodRequest{Control: &request}}
	if request.Feed {
		e.input, e.endsInput = bytes.NewReader(input), true
	}
	return api.None{}, s.exchange(c, to, e)
}
