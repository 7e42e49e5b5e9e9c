package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/runtime/process"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	// A proxy inherits the socket at which the agent reaches it, and after that its listening sockets.
	agentDescriptor = 3
	// maxDrain is how long a replaced proxy keeps its connections, and maxExit how long the last one waits for its requests.
	maxDrain = 24 * time.Hour
	maxExit  = link.MaxFinish
	// unfinishedPoll is how soon the agent hears that a pod has answered its last request.
	unfinishedPoll = 2 * time.Millisecond
)

// Options are those of a proxy's process.
type Options struct {
	// Dir is the Manager's.
	Dir  string
	User int
	// Listeners counts the listening sockets that it inherits.
	Listeners      int
	TrustedProxies []netip.Prefix
}

// server is a proxy's process.
type server struct {
	proxy *ingress.Proxy
	exit  context.CancelFunc

	access *accessQueue
	// reportsTo is the latest agent that has sent its routes, and so knows whose counts and lines it gets.
	reportsTo                    atomic.Pointer[session]
	sendingCounts, sendingAccess sync.Mutex

	// listeners is empty once it has stopped accepting. It and started belong to the goroutine that serves the agent.
	listeners []*net.TCPListener
	started   bool
	accepting sync.WaitGroup
}

// Run gives up root, and then serves until the context ends or the agent has it exit.
func Run(ctx context.Context, options Options) error {
	if options.User == 0 {
		return errors.New("the proxy does not run as root; an agent starts it when a workload has host names")
	}
	if err := process.Confine(options.User, directory(options.Dir).emptyRoot()); err != nil {
		return err
	}
	agents, err := inherit[*net.UnixListener](agentDescriptor)
	if err != nil {
		return err
	}
	ctx, exit := context.WithCancel(ctx)
	defer exit()
	s := &server{exit: exit, access: newAccessQueue()}
	s.proxy = ingress.New(ingress.Config{
		Limits: ingress.DefaultLimits, TrustedProxies: options.TrustedProxies, Log: s.access.addLine,
	})
	for i := range options.Listeners {
		listener, err := inherit[*net.TCPListener](agentDescriptor + 1 + i)
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, listener)
	}
	defer context.AfterFunc(ctx, func() { agents.Close() })()
	for {
		conn, err := agents.AcceptUnix()
		if ctx.Err() != nil {
			return nil
		} else if err != nil { // such as for want of descriptors
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.serveAgent(ctx, conn)
		if !s.started {
			return errors.New("the agent left before it had sent any routes")
		}
	}
}

func inherit[L net.Listener](descriptor int) (none L, _ error) {
	file := os.NewFile(uintptr(descriptor), "listener")
	defer file.Close()
	listener, err := net.FileListener(file)
	if typed, ok := listener.(L); ok {
		return typed, nil
	}
	return none, errors.Join(fmt.Errorf("descriptor %d is not the socket that an agent passes", descriptor), err)
}

// session is a proxy's side of one connection from an agent.
type session struct {
	mu      sync.Mutex
	conn    *net.UnixConn
	applied chan struct{}

	// unfinished is the list that the agent has.
	unfinishedMu sync.Mutex
	unfinished   []netip.Addr
}

// send waits while the agent does not read. It reports false if the agent is gone.
func (s *session) send(event Event) bool {
	line, err := json.Marshal(event, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		slog.Error("cannot encode an event", "error", err)
		return true // another agent would fare no better
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err = s.conn.Write(append(line, '\n'))
	return err == nil
}

// serveAgent returns when the agent hangs up.
func (s *server) serveAgent(ctx context.Context, conn *net.UnixConn) {
	connected, disconnect := context.WithCancel(ctx)
	defer disconnect()
	context.AfterFunc(connected, func() { conn.Close() })
	if s.greet(conn) != nil {
		return
	}
	agent := &session{conn: conn, applied: make(chan struct{}, 1)}
	go s.watchUnfinished(connected, agent)
	go s.proxy.WatchDemand(connected, func(demands map[string]link.Demand) {
		agent.send(Event{Demands: &link.Demands{Workloads: demands}})
	})
	for decoder := jsontext.NewDecoder(conn); ; {
		var command Command
		if json.UnmarshalDecode(decoder, &command) != nil {
			return
		}
		if command.Change != nil && s.reportsTo.Swap(agent) != agent {
			go s.reportTraffic(connected, agent)
		}
		s.execute(ctx, command, agent)
	}
}

// greet gives the agent the listening sockets, so that it can pass them to a successor.
func (s *server) greet(conn *net.UnixConn) error {
	var descriptors []int
	for _, listener := range s.listeners {
		// Only this goroutine closes them.
		_ = sockets.WithDescriptor(listener, func(fd int) error {
			descriptors = append(descriptors, fd)
			return nil
		})
	}
	_, _, err := conn.WriteMsgUnix([]byte{protocol}, unix.UnixRights(descriptors...), nil)
	return err
}

func (s *server) execute(ctx context.Context, command Command, agent *session) {
	if command.Change != nil {
		s.apply(command, agent)
	}
	if command.Count {
		s.sendCounts(agent)
		agent.send(Event{Counted: true})
	}
	if command.Drain {
		s.exitAfter(ctx, s.proxy.Drain, maxDrain)
	}
	if command.Exit {
		s.exitAfter(ctx, s.proxy.Finish, maxExit)
	}
}

func (s *server) apply(command Command, agent *session) {
	event := Event{Applied: command.Version}
	if err := s.proxy.Apply(*command.Change); err != nil {
		event.Error = err.Error()
	}
	s.startAccepting()
	s.sendUnfinished(agent, event)
	loop.Wake(agent.applied)
}

// sendUnfinished adds the list to an event, and sends that if it has any news. It reports whether the list has entries.
func (s *server) sendUnfinished(agent *session, event Event) bool {
	agent.unfinishedMu.Lock()
	defer agent.unfinishedMu.Unlock()
	event.Unfinished = s.proxy.Unfinished()
	if event.Applied != 0 || !slices.Equal(event.Unfinished, agent.unfinished) {
		agent.unfinished = event.Unfinished
		agent.send(event)
	}
	return len(event.Unfinished) > 0
}

func (s *server) watchUnfinished(ctx context.Context, agent *session) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-agent.applied:
		}
		for s.sendUnfinished(agent, Event{}) && loop.Sleep(ctx, unfinishedPoll) {
		}
	}
}

func (s *server) startAccepting() {
	if s.started {
		return
	}
	s.started = true
	for _, listener := range s.listeners {
		serve := s.proxy.Serve
		if address, _ := listener.Addr().(*net.TCPAddr); address.Port == spec.HTTPSPort {
			serve = s.proxy.ServeTLS
		}
		// It fails only once the agent has shut the socket down.
		s.accepting.Go(func() { _ = serve(listener) })
	}
}

func (s *server) exitAfter(ctx context.Context, wait func(context.Context), atMost time.Duration) {
	for _, listener := range s.listeners {
		listener.Close()
	}
	s.listeners = nil
	s.accepting.Wait() // so that the last connection is counted
	go func() {
		ctx, cancel := context.WithTimeout(ctx, atMost)
		defer cancel()
		wait(ctx)
		s.sendLastReport()
		s.exit()
	}()
}
