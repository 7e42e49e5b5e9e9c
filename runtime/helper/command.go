package helper

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The codes that a shell gives a program that cannot run, and one that is missing.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

type command struct {
	id         uint64
	pid        int
	background bool
	streams
	output output
	// pumps has the goroutines that have yet to pass on all that the command wrote.
	pumps sync.WaitGroup
	timer *time.Timer
	// timedOut is guarded by the server's mutex.
	timedOut bool
}

// run starts a command, and serves its connection to the end.
func (s *server) run(id uint64, request *Start, peer *follower) error {
	c, err := s.start(id, request)
	if err != nil {
		return err
	}
	c.output.attach(peer, c.pid, Attach{NoOutput: request.Background})
	c.pumpAll(s, request.Hold)
	c.takeInput(peer)
	c.output.detach(peer)
	if !c.background {
		s.kill(c, false)
	}
	return nil
}

func (s *server) start(id uint64, request *Start) (*command, error) {
	if len(request.Argv) == 0 {
		return nil, errors.New("the command is empty")
	}
	if request.Expand {
		s.expand(request.Argv)
	}
	env, dir := environment(request), request.Dir
	if err := unix.Access(dir+"/.", unix.X_OK); err != nil && request.DirOptional {
		dir = "/"
	} else if err != nil {
		return nil, &Failure{Cause: "the folder " + strconv.Quote(dir) + ": " + err.Error(), Code: exitCannotRun}
	}
	program, found := findProgram(request.Argv[0], dir, env)
	if !found {
		return nil, &Failure{Cause: strconv.Quote(request.Argv[0]) + ": executable file not found in $PATH", Code: exitNotFound}
	}
	c := &command{id: id, background: request.Background, output: output{keeps: request.Background, attached: make(chan struct{}, 1)}}
	defer c.closeChildEnds()
	if err := c.open(request); err != nil {
		c.closeOwnEnds()
		return nil, err
	}
	attributes := &syscall.ProcAttr{Dir: dir, Env: env, Files: c.childEnds[:],
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: request.Terminal != nil}}

	s.mutex.Lock()
	defer s.mutex.Unlock()
	unmark := markChildren(id)
	pid, err := syscall.ForkExec(program, request.Argv, attributes)
	unmark()
	if err != nil {
		c.closeOwnEnds()
		return nil, startFailure(program, err)
	}
	c.pid, s.commands[id], s.children[pid] = pid, c, c
	c.pumps.Add(1) // until pumpAll has started them
	if request.Timeout > 0 {
		c.timer = time.AfterFunc(request.Timeout, func() { s.kill(c, true) })
	}
	return c, nil
}

func startFailure(program string, err error) *Failure {
	failure := &Failure{Cause: strconv.Quote(program) + ": " + err.Error(), Code: exitCannotRun}
	if errors.Is(err, fs.ErrNotExist) {
		failure.Code = exitNotFound
	} else if errors.Is(err, unix.EAGAIN) {
		failure.Cause = "the container has all the processes that limits.processes allows"
	}
	return failure
}

func environment(request *Start) []string {
	env := os.Environ()
	if _, has := os.LookupEnv("TERM"); request.Terminal != nil && !has {
		env = append(env, "TERM=xterm")
	}
	for _, variable := range request.Env {
		name, _, _ := strings.Cut(variable, "=")
		env = append(slices.DeleteFunc(env, func(other string) bool { return strings.HasPrefix(other, name+"=") }), variable)
	}
	return env
}

// findProgram looks in the command's own PATH, which exec.LookPath cannot.
func findProgram(name, dir string, env []string) (path string, found bool) {
	if strings.Contains(name, "/") {
		return name, true
	}
	at := slices.IndexFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "PATH=") })
	if at < 0 {
		return "", false
	}
	for folder := range strings.SplitSeq(strings.TrimPrefix(env[at], "PATH="), ":") {
		if !strings.HasPrefix(folder, "/") {
			folder = dir + "/" + folder
		}
		path = folder + "/" + name
		if info, err := os.Stat(path); err == nil && !info.IsDir() && unix.Access(path, unix.X_OK) == nil {
			return path, true
		}
	}
	return "", false
}

// kill kills a command that still runs, with its tree. What an ended one has left behind stays.
func (s *server) kill(c *command, timedOut bool) {
	_ = s.whileRunning(c, func() error {
		c.timedOut = c.timedOut || timedOut
		Tree{Session: c.pid, Mark: c.id}.Kill(0, otherProcesses, func(pid int) { _ = unix.Kill(pid, unix.SIGKILL) })
		return nil
	})
}

// finish follows a command's exit.
func (s *server) finish(c *command, exit Exit) {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.endOutputs()
	c.pumps.Wait()
	if c.terminal == nil {
		c.closeInput()
	}
	s.mutex.Lock()
	if c.background {
		s.ended = append(s.ended, c.id)
	} else {
		delete(s.commands, c.id)
	}
	if len(s.ended) > keptCommands {
		delete(s.commands, s.ended[0])
		s.ended = s.ended[1:]
	}
	s.mutex.Unlock()
	c.output.end(exit)
}

// takeInput passes a connection's input on until it ends.
func (c *command) takeInput(peer *follower) {
	for {
		kind, data, err := peer.Read()
		switch {
		case err != nil:
			return
		case kind == KindInputEnd:
			c.closeInput()
		case kind == KindInput && !c.writeInput(data, peer.hungUp):
			return
		}
	}
}
