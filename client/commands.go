package client

import (
	"context"
	"io"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/schemas/api"
)

// Unit makes the calls on one unit's commands and files.
type Unit struct {
	client *Client
	path   []string
}

// Unit names a unit. It calls nothing.
func (c *Client) Unit(namespace, workload, key string) Unit {
	return Unit{c, []string{namespace, workload, key}}
}

func (u Unit) at(more ...string) Target { return At(slices.Concat(u.path, more)...) }

// Run runs a command to its end. A background one is answered once it has started.
// A command that cannot start is an api.Invalid error, and one that fails is none.
func (u Unit) Run(ctx context.Context, command api.NewCommand) (api.CommandOutput, error) {
	return Call(ctx, u.client, api.RunCommand, u.at(), command)
}

// Commands lists the running commands, and the last background ones that have ended.
func (u Unit) Commands(ctx context.Context) ([]api.CommandStatus, error) {
	list, err := Get(ctx, u.client, api.ListCommands, u.at())
	return list.Commands, err
}

// Command gives a background command with its kept output, as text.
func (u Unit) Command(ctx context.Context, id string) (api.CommandOutput, error) {
	return Get(ctx, u.client, api.GetCommand, u.at(id))
}

// Wait is Command, once the command has ended.
func (u Unit) Wait(ctx context.Context, id string) (api.CommandOutput, error) {
	return Get(ctx, u.client, api.GetCommand, u.at(id).With("wait", "true"))
}

// Feed adds to the input of a command that has KeepStdinOpen. It waits while the command has earlier input left to read.
func (u Unit) Feed(ctx context.Context, id string, input []byte) error {
	for piece := range slices.Chunk(input, 256<<10) { // in base64 that still fits a principal's body
		body := api.CommandInput{Stdin: api.EncodingBase64.Encode(piece), Encoding: api.EncodingBase64}
		if _, err := Call(ctx, u.client, api.FeedCommand, u.at(id), body); err != nil {
			return err
		}
	}
	return nil
}

// CloseStdin ends a command's input.
func (u Unit) CloseStdin(ctx context.Context, id string) error {
	_, err := Call(ctx, u.client, api.FeedCommand, u.at(id), api.CommandInput{Close: true})
	return err
}

// Resize changes the size of a command's terminal.
func (u Unit) Resize(ctx context.Context, id string, size api.TerminalSize) error {
	_, err := Call(ctx, u.client, api.ResizeCommand, u.at(id), size)
	return err
}

// Signal sends a signal, such as "SIGTERM", to a command's process group.
func (u Unit) Signal(ctx context.Context, id, signal string) error {
	_, err := Call(ctx, u.client, api.SignalCommand, u.at(id), api.CommandSignal{Signal: signal})
	return err
}

// Kill kills a command with all that it has started.
func (u Unit) Kill(ctx context.Context, id string) error {
	_, err := Get(ctx, u.client, api.KillCommand, u.at(id))
	return err
}

// Process is a stream to a command. Closing it kills the command, unless that is a background one.
// The methods of Stream send input, end it and resize a terminal.
type Process struct {
	*Stream
	// Status is as it was when the stream began.
	Status api.CommandStatus
}

// Start starts a command, and returns once it runs. No output is lost while the stream is read. The context bounds only the start.
func (u Unit) Start(ctx context.Context, command api.NewCommand) (*Process, error) {
	first, err := json.Marshal(command)
	if err != nil {
		return nil, err
	}
	if len(first) > wsstream.MaxMessageBytes {
		return nil, api.Errorf(api.TooLarge, "the command has over 256 KiB as JSON; send its input on the stream")
	}
	stream, err := u.client.OpenStream(ctx, api.StreamCommand, u.at())
	if err != nil {
		return nil, err
	}
	_ = stream.Send(ctx, api.ChannelStart, first) // the answer says what is wrong
	return awaitStatus(ctx, stream)
}

// FromNow is the offset that leaves out all output so far.
const FromNow = -1

// Attach follows a background command, from an offset in its output or from the oldest byte that is kept.
func (u Unit) Attach(ctx context.Context, id string, offset int64) (*Process, error) {
	stream, err := u.client.OpenStream(ctx, api.AttachCommand, u.at(id).With("offset", strconv.FormatInt(offset, 10)))
	if err != nil {
		return nil, err
	}
	return awaitStatus(ctx, stream)
}

func awaitStatus(ctx context.Context, stream *Stream) (*Process, error) {
	process := &Process{Stream: stream}
	channel, data, err := stream.Receive(ctx)
	for err == nil && len(data) == 0 {
		channel, data, err = stream.Receive(ctx)
	}
	switch {
	case err != nil:
		err = brokenStream(ctx, err)
	case channel == api.ChannelStarted:
		err = json.Unmarshal(data, &process.Status)
	default:
		_, err = decodeResult(data)
		if err == nil {
			err = api.Errorf(api.Internal, "the stream did not begin with the command's status")
		}
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return process, nil
}

// Wait copies the command's output until its result comes.
func (p *Process) Wait(ctx context.Context, stdout, stderr io.Writer) (api.Result, error) {
	return CopyOutput(ctx, p.Stream, stdout, stderr, func() {})
}

// CopyOutput copies a stream's output until its result comes. A result's error is also the function's.
func CopyOutput(ctx context.Context, stream *Stream, stdout, stderr io.Writer, outputEnded func()) (api.Result, error) {
	for {
		channel, data, err := stream.Receive(ctx)
		switch {
		case err != nil || ctx.Err() != nil:
			err = brokenStream(ctx, err)
		case channel == api.ChannelResult:
			return decodeResult(data)
		case channel == api.ChannelOutputEnd:
			outputEnded()
		case len(data) == 0:
		case channel == api.ChannelOutput:
			_, err = stdout.Write(data)
		case channel == api.ChannelError:
			_, err = stderr.Write(data)
		}
		if err != nil {
			return api.Result{}, err
		}
	}
}

func decodeResult(data []byte) (result api.Result, err error) {
	err = json.Unmarshal(data, &result)
	if result.Error != nil {
		err = result.Error
	}
	return result, err
}

func brokenStream(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return api.Errorf(api.Unavailable, "the connection to the pod broke: %v", err)
}
