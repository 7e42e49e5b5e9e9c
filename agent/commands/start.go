package commands

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/helper"
	"github.com/zero/zero/schemas/api"
)

// Options are what a start needs besides the command.
type Options struct {
	// Stdin is the start of the input. The command's own field of that name is not read.
	Stdin []byte
	// Followed means that Follow is called at once, and must miss no output of a background command. Any other must be followed.
	Followed bool
}

// Start starts a command. One that cannot start gives a *containers.StartError.
func (p *Pod) Start(ctx context.Context, container Container, command api.NewCommand, options Options) (*Command, error) {
	endUse, err := p.BeginUse()
	if err != nil {
		return nil, err
	}
	defer endUse()
	request := helper.Start{
		Argv: command.Command, Dir: command.WorkingDir, Stdin: command.KeepStdinOpen || len(options.Stdin) > 0,
		Terminal: (*helper.Size)(command.Terminal), Timeout: time.Duration(command.TimeoutSeconds) * time.Second,
		Background: command.Background, Hold: command.Background && options.Followed,
	}
	for _, name := range slices.Sorted(maps.Keys(command.Env)) {
		request.Env = append(request.Env, name+"="+command.Env[name])
	}
	oomKills := p.config.Runtime.OOMKills(container.Run)
	c, conn, err := p.start(ctx, container, command.User, request)
	if err != nil {
		return nil, explain(ctx, err)
	}
	c.record.OOMKills, c.record.Timeout, c.record.InputOpen = oomKills, command.TimeoutSeconds, command.KeepStdinOpen
	c.record.Status = api.CommandStatus{
		ID: fmt.Sprintf("%012x", c.tree.Mark), PID: c.tree.Session, Command: shorten(command.Command), Container: container.Name,
		User: command.User, WorkingDir: command.WorkingDir, Tag: command.Tag, Terminal: command.Terminal != nil,
		Background: command.Background, StartedAt: time.Now().UTC(),
	}
	first := input{data: options.Stdin, closes: !command.KeepStdinOpen && len(options.Stdin) > 0}
	if !p.add(c, func(ctx context.Context) { c.watch(ctx, conn, first) }) {
		conn.Close()
		c.killTree()
		return nil, api.Errorf(api.Unavailable, "the pod has ended, or its agent is stopping; try again")
	}
	return c, nil
}

func (p *Pod) start(ctx context.Context, container Container, user string, request helper.Start) (*Command, *connection, error) {
	a, err := p.account(ctx, container, user)
	if err != nil {
		return nil, nil, err
	}
	conn, err := p.connect(ctx, container, a)
	if err != nil {
		return nil, nil, err
	}
	const leastMark = 1 << 44 // far above any limit that a program would set
	mark := leastMark + rand.Uint64N(15*leastMark)
	request.Dir, request.DirOptional = a.resolve(request.Dir), request.Dir == ""
	c := &Command{pod: p, helper: a.address, tree: helper.Tree{Mark: mark}, noNewPrivileges: a.process.NoNewPrivileges}
	data, err := conn.ask(ctx, helper.Request{ID: mark, Start: &request}, helper.KindStarted)
	if err == nil {
		started, _ := helper.Decode[helper.Started](data) // without a process id, the mark still finds the tree
		c.tree.Session = started.PID
		return c, conn, nil
	}
	conn.Close()
	if failure, ok := errors.AsType[*helper.Failure](err); ok {
		if failure.Code != containers.ExitNotFound {
			failure.Code = containers.ExitCannotRun
		}
		return nil, nil, &containers.StartError{Code: failure.Code, Cause: failure.Cause}
	}
	c.killTree() // it may have started
	return nil, nil, err
}

// shorten keeps the start of a command, in memory of its own.
func shorten(argv []string) (short []string) {
	left := 4 << 10
	for _, word := range argv {
		if left <= 0 {
			break
		}
		short = append(short, strings.Clone(strings.ToValidUTF8(word[:min(len(word), left)], "")))
		left -= len(word) + 1
	}
	return short
}

// Probe runs a probe's command as the container's user, and gives its exit code. The end of the context kills it.
// It is neither listed nor counted as use. Its output is dropped, since it may print a secret.
func (p *Pod) Probe(ctx context.Context, container Container, argv []string, expand bool) (int, error) {
	c, conn, err := p.start(ctx, container, "", helper.Start{Argv: argv, Quiet: true, Expand: expand})
	_, notStarted := errors.AsType[*containers.StartError](err)
	switch {
	case notStarted:
		return 0, err
	case errors.Is(err, errGone), err != nil && ctx.Err() != nil && !errors.Is(err, ErrNoHelper):
		return 0, errGone // without the socket's path, since a probe's failure becomes a reason
	case err != nil:
		return 0, ErrNoHelper
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	exit, err := copyOutput(conn, noOutput{}, noOutput{})
	if err != nil || exit == nil {
		c.killTree()
		return 0, errGone
	}
	return exit.Code, nil
}
