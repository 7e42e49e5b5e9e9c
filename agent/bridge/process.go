package bridge

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/contract/agones"
	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/runtime/process"
)

const (
	// agentDescriptor is the socket on which the agent sends one message a pod: a version, with the files of Pod.open.
	agentDescriptor = 3
	messageVersion  = 1
	maxFiles        = 6
	// linger is how long a process with no pod waits for another.
	linger = 5 * time.Second
)

// Options are those of a process.
type Options struct {
	// Root is an empty directory, which becomes the process's root.
	Root string
	User int
}

// server is one process.
type server struct {
	agent *net.UnixConn
	// idle ends the agent's messages. Those that were sent before are still read, so no pod is lost.
	idle *time.Timer

	mu   sync.Mutex
	pods int
	// inDir is held while the process's working directory is a pod's.
	inDir sync.Mutex
}

// Run serves the pods that the agent sends, until the last has gone or the context ends.
func Run(ctx context.Context, options Options) error {
	inherited := os.NewFile(agentDescriptor, "agent")
	agent, err := unixConn(inherited)
	if err := errors.Join(err, inherited.Close()); err != nil {
		return err
	}
	if err := process.Confine(options.User, options.Root); err != nil {
		return err
	}
	stopReading := func() { _ = agent.CloseRead() } // it fails once the socket is closed
	defer context.AfterFunc(ctx, stopReading)()
	s := &server{agent: agent, idle: time.AfterFunc(linger, stopReading)}
	var pods sync.WaitGroup
	defer pods.Wait()
	defer agent.Close()
	for {
		files, err := s.receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			closeAll(files)
			return err
		}
		s.count(1)
		pods.Go(func() {
			defer s.count(-1)
			if err := s.serve(ctx, files); err != nil {
				slog.Warn("cannot serve a pod", "error", err)
			}
		})
	}
}

func (s *server) count(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods += change
	if s.pods == 0 {
		s.idle.Reset(linger)
	} else {
		s.idle.Stop()
	}
}

func (s *server) receive() (files []*os.File, _ error) {
	version, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, controlBytes, _, _, err := s.agent.ReadMsgUnix(version, control)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlBytes])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("the agent's message has no files"), err)
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	for _, descriptor := range descriptors {
		files = append(files, os.NewFile(uintptr(descriptor), "pod"))
	}
	if err != nil || version[0] != messageVersion || len(files) < 3 {
		return files, errors.Join(errors.New("the agent's message is not one of this release; restart the agent"), err)
	}
	return files, nil
}

// serve returns once the pod's /zaroz has been removed.
func (s *server) serve(ctx context.Context, files []*os.File) (err error) {
	contract := files[0]
	defer contract.Close()
	var listeners []net.Listener
	for _, file := range files[1:] {
		listener, failure := net.FileListener(file)
		err = errors.Join(err, failure, file.Close())
		if failure == nil {
			defer listener.Close()
			listeners = append(listeners, listener)
		}
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go holdAgents(ctx, listeners[0])
	agones.Serve(ctx, listeners[1:], func(context.Context) (net.Conn, error) {
		conn, err := s.dial(contract)
		if err != nil && isRemoved(contract) {
			cancel()
		}
		return conn, err
	})
	return nil
}

// holdAgents keeps each agent's connection open for as long as the pod is served. It ends when the listener is closed.
func holdAgents(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		awaitClose(ctx, conn)
	}
}

// dial connects to a pod's signal.sock, to which no path leads from this process's root. A Unix socket connects or fails at once.
func (s *server) dial(contract *os.File) (net.Conn, error) {
	s.inDir.Lock()
	defer s.inDir.Unlock()
	if err := contract.Chdir(); err != nil {
		return nil, err
	}
	defer func() { _ = os.Chdir("/") }() // the root is always there
	return net.Dial("unix", dir.Dir(".").Socket())
}

func isRemoved(directory *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(directory.Fd()), &stat) != nil || stat.Nlink == 0
}
