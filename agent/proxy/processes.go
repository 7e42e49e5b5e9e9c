package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/runtime/process"
)

// directory is in memory, and root's alone. It holds a socket for each proxy.
type directory string

func directoryOf(layout host.Layout) directory { return directory(layout.Volatile("proxy")) }

func (d directory) emptyRoot() string     { return filepath.Join(string(d), "empty") }
func (d directory) socket(pid int) string { return filepath.Join(string(d), strconv.Itoa(pid)+".sock") }

func (d directory) make() error {
	return errors.Join(fsutil.MakeDir(string(d), 0o700, fsutil.Owner{}), fsutil.MakeDir(d.emptyRoot(), 0o555, fsutil.Owner{}))
}

// args are a proxy's, but for the number of its listeners, which comes last.
func (m *Manager) args() []string {
	args := []string{"proxy", "--dir", string(m.dir), "--user", strconv.Itoa(m.config.User)}
	for _, trusted := range m.config.TrustedProxies {
		args = append(args, "--trusted-proxy", trusted.String())
	}
	return args
}

func dial(path string) (*net.UnixConn, error) {
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
}

// spawn starts a proxy. It is dialed first, so that it exits if this agent dies before it has sent the routes.
func (m *Manager) spawn() (*instance, error) {
	staged := m.dir.socket(0)
	if err := errors.Join(m.dir.make(), fsutil.Remove(staged)); err != nil {
		return nil, err
	}
	agents, err := net.ListenUnix("unix", &net.UnixAddr{Name: staged, Net: "unix"})
	if err != nil {
		return nil, err
	}
	agents.SetUnlinkOnClose(false)
	conn, err := dial(staged)
	if err != nil {
		agents.Close()
		return nil, err
	}
	running, err := m.startProcess(agents)
	if err != nil {
		conn.Close()
		return nil, err
	}
	if err := os.Rename(staged, m.dir.socket(running.PID)); err != nil {
		m.discard(running, conn)
		return nil, err
	}
	i, err := readGreeting(running, conn, m.listeners)
	if err != nil {
		m.discard(running, conn)
		return nil, fmt.Errorf("%w; %s may say more", err, m.daemon().Log)
	}
	return i, nil
}

func (m *Manager) daemon() host.Daemon {
	layout := m.config.Layout
	daemon := layout.Daemon("proxy", layout.Self, append(m.args(), fmt.Sprint("--listeners=", len(m.listeners)))...)
	daemon.Cgroup = m.config.Cgroup
	return daemon
}

// startProcess closes this process's copy of the agents' socket.
func (m *Manager) startProcess(agents *net.UnixListener) (process.Process, error) {
	defer agents.Close()
	first, err := agents.File()
	if err != nil {
		return process.Process{}, err
	}
	rest, err := m.listeners.files()
	daemon := m.daemon()
	daemon.Files = append([]*os.File{first}, rest...)
	for _, file := range daemon.Files {
		defer file.Close()
	}
	if err != nil {
		return process.Process{}, err
	}
	return daemon.Start()
}

// discard kills a proxy. The connection may be nil.
func (m *Manager) discard(running process.Process, conn *net.UnixConn) {
	if conn != nil {
		conn.Close()
	}
	_ = os.Remove(m.dir.socket(running.PID)) // it may never have had one
	running.Signal(unix.SIGKILL)
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	running.Await(ctx)
}

// findRunning gives the proxies that an earlier agent left, oldest first, and kills those that do not answer.
func (m *Manager) findRunning() (found []*instance) {
	if _, err := os.Stat(string(m.dir)); err != nil {
		return nil
	}
	for _, running := range process.OfUser(m.config.User) {
		conn, err := dial(m.dir.socket(running.PID))
		var i *instance
		if err == nil {
			i, err = readGreeting(running, conn, m.listeners)
		}
		if err != nil {
			slog.Warn("ending a proxy that does not answer", "error", err)
			m.discard(running, conn)
			continue
		}
		args := slices.DeleteFunc(running.Args(), func(arg string) bool { return strings.HasPrefix(arg, "--listeners=") })
		i.outdated = !slices.Equal(args, m.args()) || process.Outdated(running.PID, m.config.Layout.Self)
		found = append(found, i)
	}
	slices.SortFunc(found, func(a, b *instance) int { return m.dir.compareAge(a.process.PID, b.process.PID) })
	return found
}

func (d directory) compareAge(a, b int) int {
	first, firstErr := os.Stat(d.socket(a))
	second, secondErr := os.Stat(d.socket(b))
	if firstErr != nil || secondErr != nil {
		return 0
	}
	return first.ModTime().Compare(second.ModTime())
}

// Stop ends the proxies of a node that has no agent.
func Stop(layout host.Layout) {
	if user, reserved := layout.ProxyUser(); reserved {
		host.End(process.OfUser(user))
	}
}
