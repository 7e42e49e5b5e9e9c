package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zero/zero/internal/loop"
)

// service is a verb of this program, kept running as a child.
type service struct {
	verb   string
	cancel context.CancelFunc
	// proven is set once it has been seen to work. Until then, an exit is final.
	proven atomic.Bool
	ended  chan struct{}
	err    error
}

func supervise(env []string, verb string, args []string) *service {
	ctx, cancel := context.WithCancel(context.Background())
	s := &service{verb: verb, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		runtime.LockOSThread() // Pdeathsig follows the thread that forked
		for {
			began := time.Now()
			s.err = runSelf(ctx, env, append([]string{verb}, args...))
			if ctx.Err() != nil || !s.proven.Load() {
				return
			}
			slog.Warn("starting "+verb+" again", "ended", s.err)
			if !loop.Sleep(ctx, time.Second-time.Since(began)) {
				return
			}
		}
	}()
	return s
}

func runSelf(ctx context.Context, env, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.CommandContext(ctx, self, args...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	// In a session of its own, it does not hear the terminal's Ctrl-C before its turn.
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	child.Cancel, child.WaitDelay = func() error { return child.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	return child.Run()
}

// await returns once a check passes or the context ends. It fails if the service exits first.
func (s *service) await(ctx context.Context, check func() error) error {
	for check() != nil {
		select {
		case <-ctx.Done():
			return nil
		case <-s.ended:
			return fmt.Errorf("zero %s did not start (%v): the cause is above", s.verb, s.err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	s.proven.Store(true)
	return nil
}

func (s *service) stop() {
	s.cancel()
	<-s.ended
}
