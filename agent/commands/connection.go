package commands

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/zero/zero/runtime/helper"
	"github.com/zero/zero/schemas/api"
)

// errGone means that a helper does not run, or has ended a connection.
var errGone = errors.New("the container's helper for commands has ended")

// connection is one to a helper.
type connection struct {
	net.Conn
	frames helper.Frames
	// resume continues the helper, in case something in the container has stopped it.
	resume func()
	// answerIsDue, if set, reports whether the helper has no reason to be silent. Reads then wait for answerTime in all.
	answerIsDue func() bool
	waited      time.Duration
}

// Read resumes a helper that is silent, at growing intervals.
func (c *connection) Read(buffer []byte) (int, error) {
	const firstWait, longestWait = 100 * time.Millisecond, 5 * time.Second
	for wait := firstWait; c.waited < answerTime; wait = min(2*wait, longestWait) {
		began := time.Now()
		_ = c.SetReadDeadline(began.Add(wait)) // the read fails too
		n, err := c.Conn.Read(buffer)
		if c.answerIsDue != nil && c.answerIsDue() {
			c.waited += time.Since(began)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		c.resume()
	}
	return 0, os.ErrDeadlineExceeded
}

// dial connects to a helper and waits for its greeting. It kills one that gives none, so that the next call starts another.
func (p *Pod) dial(ctx context.Context, at address) (*connection, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: p.socket(at)})
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	conn := &connection{Conn: socket, resume: func() { p.signalHelper(at, syscall.SIGCONT) }}
	conn.frames.Conn = conn
	if _, err := conn.expect(ctx, helper.KindGreeting); err != nil {
		conn.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.signalHelper(at, syscall.SIGKILL)
		}
		return nil, errGone
	}
	return conn, nil
}

// ask sends a request, and gives the data of its first answer.
func (c *connection) ask(ctx context.Context, request helper.Request, answer helper.Kind) ([]byte, error) {
	if err := c.send(ctx, request); err != nil {
		return nil, err
	}
	return c.expect(ctx, answer)
}

func (c *connection) send(ctx context.Context, request helper.Request) error {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if err := helper.Send(&c.frames, helper.KindRequest, request); err != nil {
		return errors.Join(errGone, err)
	}
	return nil
}

func (c *connection) expect(ctx context.Context, wanted helper.Kind) ([]byte, error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	c.answerIsDue = func() bool { return true }
	defer func() { c.answerIsDue, c.waited = nil, 0 }()
	kind, data, err := c.next()
	if err == nil && kind != wanted {
		err = errGone
	}
	return data, err
}

// next gives a frame, or the helper's failure as a *helper.Failure.
func (c *connection) next() (helper.Kind, []byte, error) {
	kind, data, err := c.frames.Read()
	if err != nil {
		return 0, nil, errors.Join(errGone, err)
	}
	if kind != helper.KindFailed {
		return kind, data, nil
	}
	failure, err := helper.Decode[helper.Failure](data)
	if err != nil {
		return 0, nil, errGone
	}
	const maxCauseBytes = 1024
	failure.Cause = strings.ToValidUTF8(failure.Cause[:min(len(failure.Cause), maxCauseBytes)], "")
	return 0, nil, &failure
}

// explain classes an error of a connection.
func explain(ctx context.Context, err error) error {
	if failure, ok := errors.AsType[*helper.Failure](err); ok {
		return api.Errorf(codeOf(syscall.Errno(failure.Errno)), "%s", failure.Cause)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, errGone) {
		return api.Errorf(api.Unavailable, "the call was cut short in the container, which may have stopped, "+
			"or be at its limit of processes or memory; see zero status")
	}
	return err
}

func codeOf(errno syscall.Errno) api.Code {
	switch errno {
	case syscall.ENOENT:
		return api.NotFound
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return api.Forbidden
	case syscall.EEXIST, syscall.ENOTEMPTY, syscall.ENOSPC, syscall.EDQUOT, syscall.EBUSY, syscall.ETXTBSY, syscall.EIO, syscall.ESRCH:
		return api.Conflict
	}
	return api.Invalid
}
