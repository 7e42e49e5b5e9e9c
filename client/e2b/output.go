package e2b

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const (
	// keepaliveInterval keeps the SDKs and proxies from giving up on a command that writes nothing.
	keepaliveInterval = 30 * time.Second
	// A stream that breaks, as when control or an agent restarts, is opened again for this long.
	reattachTimeout, reattachPause = 30 * time.Second, 200 * time.Millisecond
)

// processEvent has one of its fields.
type processEvent struct {
	Start     *startEvent `json:"start,omitzero"`
	Data      *dataEvent  `json:"data,omitzero"`
	End       *endEvent   `json:"end,omitzero"`
	Keepalive *empty      `json:"keepalive,omitzero"`
}

type startEvent struct {
	PID int `json:"pid"`
}

type dataEvent struct {
	Stdout   []byte `json:"stdout,omitzero"`
	Stderr   []byte `json:"stderr,omitzero"`
	Terminal []byte `json:"pty,omitzero"`
}

type endEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitzero"`
}

func (c *rpc) sendEvent(event processEvent) error {
	return send(c, 0, struct {
		Event processEvent `json:"event"`
	}{event})
}

// outputWriter sends one of a command's streams as events, and adds what it has sent to an offset.
type outputWriter struct {
	call   *rpc
	offset *int64
	event  func([]byte) dataEvent
}

func (w outputWriter) Write(data []byte) (int, error) {
	*w.offset += int64(len(data))
	return len(data), w.call.sendEvent(processEvent{Data: new(w.event(data))})
}

// relay sends a command's events until it ends or the caller goes.
func (s sandbox) relay(c *rpc, process *client.Process) error {
	defer func() { process.Close() }()
	if err := c.sendEvent(processEvent{Start: &startEvent{process.Status.PID}}); err != nil {
		return err
	}
	var keepalives sync.WaitGroup
	defer keepalives.Wait()
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	keepalives.Go(func() {
		for loop.Sleep(ctx, keepaliveInterval) {
			_ = c.sendEvent(processEvent{Keepalive: &empty{}}) // the context ends once the caller has gone
		}
	})
	offset := process.Status.OutputOffset
	stdout := outputWriter{c, &offset, func(data []byte) dataEvent { return dataEvent{Stdout: data} }}
	stderr := outputWriter{c, &offset, func(data []byte) dataEvent { return dataEvent{Stderr: data} }}
	if process.Status.Terminal {
		stdout.event = func(data []byte) dataEvent { return dataEvent{Terminal: data} }
	}
	for {
		result, err := process.Wait(ctx, stdout, stderr)
		if err == nil {
			return s.sendEnd(c, result)
		} else if !api.Is(err, api.Unavailable) {
			return err
		}
		process.Close()
		next, err := s.reattach(ctx, process.Status.ID, offset)
		if err != nil {
			return err
		}
		process = next
		if lost := process.Status.OutputOffset - offset; lost > 0 {
			return api.Errorf(api.Gone, "%d bytes of the command's output were lost while its node was out of reach", lost)
		}
	}
}

func (s sandbox) reattach(ctx context.Context, id string, offset int64) (*client.Process, error) {
	for began := time.Now(); loop.Sleep(ctx, reattachPause); {
		process, err := s.unit().Attach(ctx, id, offset)
		err = s.explain(ctx, err)
		if !api.Is(err, api.Unavailable) || time.Since(began) > reattachTimeout {
			return process, err
		}
	}
	return nil, context.Cause(ctx)
}

func (s sandbox) sendEnd(c *rpc, result api.Result) error {
	end := endEvent{ExitCode: result.ExitCode, Exited: true, Status: fmt.Sprint("exit status ", result.ExitCode)}
	switch result.Killed {
	case "":
	case api.KilledByTimeout:
		return api.Errorf(timedOut, "the command was killed at its timeout")
	case api.KilledByStop:
		return api.Errorf(notRunning, "the sandbox %s stopped while the command ran", s.id)
	case api.KilledByMemory:
		end = endEvent{ExitCode: -1, Status: "signal: killed, for passing the sandbox's memory limit"}
	default:
		end = endEvent{ExitCode: -1, Status: "signal: killed"}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return c.sendEvent(processEvent{End: &end})
}
