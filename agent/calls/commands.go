package calls

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/zero/zero/agent/commands"
	"github.com/zero/zero/internal/wsstream"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// exec serves the exec route, which also works where no helper can run.
func (c *call) exec(ctx context.Context, request *link.ExecCall) (result api.Result, err error) {
	streams := c.command(ctx, request)
	container, err := c.pod.ExecContainer(request.Container)
	var command *commands.Command
	if err == nil {
		wanted := api.NewCommand{Command: request.Command, KeepStdinOpen: request.Stdin, Terminal: request.Terminal}
		command, err = c.pod.Commands().Start(ctx, container, wanted, commands.Options{})
	}
	if err == nil {
		return c.followWithAdvice(ctx, command, streams)
	} else if !errors.Is(err, commands.ErrNoHelper) {
		return result, err
	}
	endUse, err := c.pod.Commands().BeginUse()
	if err != nil {
		return result, err
	}
	defer endUse()
	result.ExitCode, err = c.pod.ExecWithoutHelper(ctx, request.Container, streams)
	return result, err
}

func (c *call) start(ctx context.Context, request *link.StartRequest) (result api.Result, err error) {
	options := commands.Options{Stdin: make([]byte, min(max(request.StdinBytes, 0), api.MaxBodyBytes)), Followed: !request.Detach}
	if _, err := io.ReadFull(c.input, options.Stdin); err != nil {
		return result, err
	}
	container, err := c.pod.AwaitContainer(ctx, request.Command.Container)
	if err != nil {
		return result, err
	}
	command, err := c.pod.Commands().Start(ctx, container, request.Command, options)
	if err != nil {
		return result, err
	}
	sendStatus := c.statusSender(ctx)
	if request.Detach && request.Command.Background {
		return result, sendStatus(command.Status())
	}
	result, err = c.follow(ctx, command, commands.Follower{Started: sendStatus,
		Stdout: c.output(ctx, api.ChannelOutput, request.MaxOutputBytes), Stderr: c.output(ctx, api.ChannelError, request.MaxOutputBytes)})
	if err != nil || request.MaxOutputBytes == 0 {
		return result, err
	}
	return result, sendStatus(command.Status())
}

func (c *call) statusSender(ctx context.Context) func(api.CommandStatus) error {
	return func(status api.CommandStatus) error {
		return wsstream.SendJSON(ctx, c.stream, api.ChannelStarted, status)
	}
}

// output drops what passes a limit, unless that is 0.
func (c *call) output(ctx context.Context, channel api.Channel, limit int) io.Writer {
	if limit == 0 {
		return c.stream.Writer(ctx, channel)
	}
	return &limitedWriter{c.stream.Writer(ctx, channel), limit}
}

type limitedWriter struct {
	to   io.Writer
	left int
}

func (w *limitedWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data[:min(len(data), w.left)])
	w.left -= n
	return len(data), err
}

func (c *call) attach(ctx context.Context, request *link.AttachRequest) (result api.Result, err error) {
	command, err := c.pod.Commands().Find(request.ID)
	if err != nil {
		return result, err
	}
	if !command.Status().Background {
		return result, api.Errorf(api.Conflict, "the command is not a background one, so only its caller gets its output")
	}
	if request.AfterEnd {
		if err := command.Wait(ctx); err != nil {
			return result, err
		}
	}
	sendStatus := c.statusSender(ctx)
	result, err = c.follow(ctx, command, commands.Follower{
		Started: sendStatus, Stdout: c.stream.Writer(ctx, api.ChannelOutput), Stderr: c.stream.Writer(ctx, api.ChannelError),
		Offset: request.Offset, KeptOnly: request.KeptOnly,
	})
	if err != nil || !request.KeptOnly || result.ExitCode == api.ExitUnknown {
		return result, err
	}
	return result, sendStatus(command.Status())
}

func (c *call) followWithAdvice(ctx context.Context, command *commands.Command, streams containers.Command) (api.Result, error) {
	started := func(api.CommandStatus) error { return nil }
	watched, advise := streams.WithAdvice(command.NoNewPrivileges())
	result, err := c.follow(ctx, command, commands.Follower{Started: started, Stdout: watched.Stdout, Stderr: watched.Stderr})
	if err == nil {
		advise(result.ExitCode)
	}
	return result, err
}

// follow passes a command's output to the caller, and the caller's input and terminal sizes to the command.
func (c *call) follow(ctx context.Context, command *commands.Command, follower commands.Follower) (api.Result, error) {
	var passing sync.WaitGroup
	defer passing.Wait()
	defer c.input.Close()
	following, cancel := context.WithCancel(ctx)
	defer cancel()
	passing.Go(func() {
		defer c.input.Close() // input that the command does not take is dropped
		if _, err := io.CopyBuffer(feeder{following, command}, c.input, make([]byte, 16<<10)); err == nil {
			_ = command.Feed(following, nil, true)
		}
	})
	passing.Go(func() {
		for {
			select {
			case size := <-c.resize:
				_ = command.Resize(following, size) // it may have no terminal, or have ended
			case <-following.Done():
				return
			}
		}
	})
	ended, err := command.Follow(ctx, follower)
	if status := command.Status(); ended && err == nil {
		return api.Result{ExitCode: *status.ExitCode, Killed: status.Killed}, nil
	}
	return api.Result{ExitCode: api.ExitUnknown}, err
}

type feeder struct {
	ctx     context.Context
	command *commands.Command
}

func (f feeder) Write(data []byte) (int, error) {
	if err := f.command.Feed(f.ctx, data, false); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (c *call) control(ctx context.Context, request *link.ControlRequest) error {
	command, err := c.pod.Commands().Find(request.ID)
	switch {
	case err != nil:
		return err
	case request.Feed:
		data, err := io.ReadAll(io.LimitReader(c.input, api.MaxBodyBytes))
		if err != nil {
			return err
		}
		return command.Feed(ctx, data, request.CloseInput)
	case request.Resize != nil:
		return command.Resize(ctx, *request.Resize)
	case request.Kill:
		command.Kill(ctx)
		return nil
	}
	return command.Signal(ctx, request.Signal)
}
