// Package local runs one program under the unit contract, on the code that a node uses, with no
// container and no privilege. It plays control's part itself, as its author asks over a socket.
package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/contract/life"
	"github.com/zero/zero/contract/serve"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// Name is the unit's key, and stands for its workload, namespace, region and node.
const Name = "local"

// A spec's defaults.
const (
	memoryLimitMiB = 256
	drainSeconds   = 24 * 60 * 60
	stopTimeout    = 10 * time.Second
)

// Options describe a run.
type Options struct {
	Dir          string
	Command      []string
	AgentVersion string
	Labels       map[string]string
	UserData     jsontext.Value
	// Interrupts begins a drain with its first signal, and ends the wait with its next.
	Interrupts <-chan os.Signal
	// Tell is given each of the unit's events.
	Tell func(link.Event)
}

// runner is the pod's worker and its control in one. Its loop alone changes it.
type runner struct {
	Options
	folder   dir.Dir
	watcher  *signals.Watcher
	contract serve.Contract
	files    unit.Files
	life     life.Life
	orders   link.Orders
	calls    chan func()
	ended    chan struct{}
}

// Run runs the program until it ends, and gives its exit status. The caller's thread must last as long.
func Run(options Options) (status int, err error) {
	r := &runner{Options: options, calls: make(chan func()), ended: make(chan struct{})}
	defer close(r.ended)
	folder, release, err := claimFolder(options.Dir)
	if err != nil {
		return 0, err
	}
	defer release()
	r.watcher, err = signals.NewWatcher()
	if err != nil {
		return 0, err
	}
	defer r.watcher.Close()
	defer r.contract.Close()
	r.folder, r.files = folder, unit.Files{
		Contract: unit.Contract{Version: unit.Version, AgentVersion: r.AgentVersion}, UserData: r.UserData,
		Unit: unit.Identity{
			ID: newID(), Key: Name, Workload: Name, Namespace: Name, PrivateName: Name + "." + Name,
			ProjectID: Name, Region: Name, ServiceInstanceID: Name, Labels: r.Labels,
		},
	}
	if err := r.contract.Show(r.life.Show(r.files, false), folder, r.watcher, r.receive); err != nil {
		return 0, err
	}
	steering, err := r.serveSteering()
	if err != nil {
		return 0, err
	}
	defer steering()
	program, err := r.start()
	if err != nil {
		return 0, err
	}
	return r.follow(program)
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (r *runner) start() (*exec.Cmd, error) {
	program := exec.Command(r.Command[0], r.Command[1:]...)
	program.Env, program.Stdout, program.Stderr = os.Environ(), os.Stdout, os.Stderr
	for name, value := range dir.Variables(r.files.Unit,
		dir.Environment{Major: unit.Version, Dir: string(r.folder), MemoryLimitMiB: memoryLimitMiB}) {
		program.Env = append(program.Env, name+"="+value)
	}
	// In a group of its own, it hears of a Ctrl-C only as a drain.
	program.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := program.Start(); err != nil {
		return nil, fmt.Errorf("the program cannot be started: %w", err)
	}
	return program, nil
}

func (r *runner) follow(program *exec.Cmd) (status int, _ error) {
	killAll := func() { _ = syscall.Kill(-program.Process.Pid, syscall.SIGKILL) } // as the end of a container does
	defer killAll()
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = program.Wait() // its state says how it ended
	}()
	var overdue <-chan time.Time
	for {
		wait, err := r.step()
		if err != nil {
			return 0, err
		}
		var alarm <-chan time.Time
		if wait > 0 {
			alarm = time.After(wait)
		}
		if r.life.Committed && overdue == nil {
			_ = program.Process.Signal(syscall.SIGTERM) // it may have ended
			overdue = time.After(stopTimeout)
		}
		select {
		case <-exited:
			return r.finish(program.ProcessState), nil
		case call := <-r.calls:
			call()
		case <-r.contract.Written():
			r.read()
		case <-r.Interrupts:
			if r.life.Committed {
				killAll()
			} else if r.life.State.Draining {
				r.drain(new(0))
			} else {
				r.drain(nil)
			}
		case <-overdue:
			killAll()
		case <-alarm:
		}
	}
}

// step is the loop that package life describes. It gives how long it is until more may come due.
func (r *runner) step() (wait time.Duration, err error) {
	now := life.Present()
	r.life.Tick(r.orders, now)
	if r.life.Drained(now) {
		err = r.show()
		r.read()
		if r.life.Drained(life.Present()) {
			r.life.Commit("", now.Wall)
		}
	}
	return r.life.Tick(r.orders, now), cmp.Or(err, r.show())
}

func (r *runner) ready() bool { return r.life.Signalled && !r.life.Committed }

func (r *runner) read() { _ = r.contract.Read(r.life.Hear, r.show) } // the next step reports a failure

// show brings the files and the socket up to date, and then tells the events.
func (r *runner) show() error {
	err := r.contract.Show(r.life.Show(r.files, r.ready()), r.folder, r.watcher, r.receive)
	r.life.Tell(link.PodStatus{Phase: link.Running, Ready: r.ready(), Revision: 1, Reason: r.life.State.Reason}, Name, time.Now())
	for _, event := range r.life.Log.Events {
		r.Tell(event)
		r.orders.Noted = event.Number
	}
	r.life.Obey(r.orders, "", r.ready(), life.Present())
	return err
}

func (r *runner) finish(state *os.ProcessState) (status int) {
	status = state.ExitCode()
	if how, ok := state.Sys().(syscall.WaitStatus); ok && how.Signaled() {
		status = 128 + int(how.Signal())
	}
	r.read()
	r.life.RunEnded(time.Now())
	_ = r.show() // nobody reads the files any more
	return status
}

// call has the loop do something, between the signals written so far and the showing of its effect.
func (r *runner) call(ctx context.Context, do func() error) (shown unit.SignalResponse, _ error) {
	done := make(chan error, 1)
	select {
	case r.calls <- func() {
		r.read()
		err := errors.Join(do(), r.show())
		shown = r.contract.Shown
		done <- err
	}:
		err := <-done
		return shown, err
	case <-r.ended:
		return shown, errEnded
	case <-ctx.Done():
		return shown, ctx.Err()
	}
}

func (r *runner) receive(ctx context.Context, said unit.Said) (unit.SignalResponse, error) {
	return r.call(ctx, func() error { return r.life.Hear(said, life.Present()) })
}
