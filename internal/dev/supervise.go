package dev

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

// child is a verb of this program, kept running as a child process.
type child struct {
	verb   string
	cancel context.CancelFunc
	// started is set once it has been seen to work. Until then, an exit is final.
	started atomic.Bool
	ended   chan struct{}
	err     error
}

func supervise(env []string, verb string, args []string) *child {
	ctx, cancel := context.WithCancel(context.Background())
	c := &child{verb: verb, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		runtime.LockOSThread() // Pdeathsig follows the thread that forked
		for {
			began := time.Now()
			c.err = runSelf(ctx, env, append([]string{verb}, args...))
			if ctx.Err() != nil || !c.started.Load() {
				return
			}
			slog.Warn("starting "+verb+" again", "ended", c.err)
			if !loop.Sleep(ctx, time.Second-time.Since(began)) {
				return
			}
		}
	}()
	return c
}

func runSelf(ctx context.Context, env, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	// In a session of its own, it does not get the terminal's Ctrl-C, so dev decides the order in which they stop.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	return cmd.Run()
}

// await returns once a check passes or the context ends. It fails if the child exits first.
func (c *child) await(ctx context.Context, check func() error) error {
	for check() != nil {
		select {
		case <-ctx.Done():
			return nil
		case <-c.ended:
			return fmt.Errorf("zero %s did not start (%v): the cause is above", c.verb, c.err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	c.started.Store(true)
	return nil
}

func (c *child) stop() {
	c.cancel()
	<-c.ended
}
