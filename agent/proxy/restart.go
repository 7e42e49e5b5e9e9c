package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/fsutil"
)

// A connection to the restart socket asks for a new proxy. The answer is this word, or else why there is none.
const restarted = "restarted"

func (d directory) restartSocket() string { return filepath.Join(string(d), "restart.sock") }

// Restart has a node's agent start a new proxy and drain the old one. It returns once the new one accepts.
func Restart(ctx context.Context, layout host.Layout) error {
	conn, err := dial(directoryOf(layout).restartSocket())
	if err != nil {
		return fmt.Errorf("the node in %s runs no proxy: its agent is stopped, or no workload has a host name", layout.Dir)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	switch answer, err := io.ReadAll(conn); {
	case string(answer) == restarted:
		return nil
	case len(answer) > 0:
		return errors.New(string(answer))
	default:
		return errors.Join(errors.New("the agent did not answer; try again once it runs"), err)
	}
}

// listenForRestarts passes each connection to Run. It does nothing the second time.
func (m *Manager) listenForRestarts(ctx context.Context) error {
	if m.listensForRestarts {
		return nil
	}
	if err := errors.Join(m.dir.make(), fsutil.Remove(m.dir.restartSocket())); err != nil {
		return err
	}
	listener, err := net.Listen("unix", m.dir.restartSocket())
	if err != nil {
		return err
	}
	m.listensForRestarts = true
	context.AfterFunc(ctx, func() { listener.Close() })
	m.sessions.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			select {
			case m.restarts <- conn:
			case <-ctx.Done():
				conn.Close()
			}
		}
	})
	return nil
}

// restart replaces the proxy, and tells whoever asked how that went.
func (m *Manager) restart(ctx context.Context, asker net.Conn) {
	defer asker.Close()
	answer := restarted
	if m.current == nil {
		answer = "the node runs no proxy: no workload has a host name, or `zero node list` says why it serves none"
	} else if err := m.replace(ctx); err != nil {
		answer = "a new proxy does not start, so the old one goes on: " + err.Error()
	} else {
		m.reconcile(ctx)
	}
	_, _ = io.WriteString(asker, answer) // it may have left
}
