// Package local runs one program under the unit contract, on the code that a node uses, with no
// container and no privilege. It plays control's part itself, as its author asks over a socket.
package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/contract/endpoint"
	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/schemas/api"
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
	// Counts are the counters and lists that a spec's policy would declare.
	Counts unit.Counts
	// Agones serves Agones' SDK on this machine's loopback.
	Agones bool
	// Interrupts begins a drain with its first signal, and ends the wait with its next.
	Interrupts <-chan os.Signal
	// OnEvent is given each of the unit's events.
	OnEvent func(link.Event)
}

// runner is the pod's worker and its control in one. Its loop alone changes it.
type runner struct {
	Options
	folder    dir.Dir
	watcher   *signals.Watcher
	endpoint  endpoint.Endpoint
	files     unit.Files
	lifecycle lifecycle.Lifecycle
	desired   link.LifecycleSpec
	calls     chan func()
	ended     chan struct{}
}

// Run runs the program until it ends, and gives its exit status. The caller's thread must last as long.
func Run(options Options) (status int, err error) {
	r := &runner{Options: options, calls: make(chan func()), ended: make(chan struct{})}
	defer close(r.ended)
	r.lifecycle.Declare(unit.Published{Counts: options.Counts})
	folder, release, err := lockFolder(options.Dir)
	if err != nil {
		return 0, err
	}
	defer release()
	r.watcher, err = signals.NewWatcher()
	if err != nil {
		return 0, err
	}
	defer r.watcher.Close()
	defer r.endpoint.Close()
	r.folder, r.files = folder, unit.Files{
		Contract: unit.Contract{Version: unit.Version, AgentVersion: r.AgentVersion}, UserData: r.UserData,
		Unit: unit.Identity{
			ID: newID(), Key: Name, Workload: Name, Namespace: Name, PrivateName: Name + "." + Name,
			ProjectID: Name, Region: Name, ServiceInstanceID: Name, Labels: r.Labels,
		},
	}
	if r.Agones {
		r.files.Unit.Ports = []unit.Port{agonesGamePort}
	}
	if err := r.endpoint.Publish(r.lifecycle.View(r.files, false), folder, r.watcher, r.receive); err != nil {
		return 0, err
	}
	stopAPI, err := r.serveAPI()
	if err != nil {
		return 0, err
	}
	defer stopAPI()
	variables := dir.Variables(r.files.Unit, dir.Environment{Major: unit.Version, Dir: string(r.folder), MemoryLimitMiB: memoryLimitMiB})
	if r.Agones {
		ports, stopAgones, err := r.serveAgones()
		if err != nil {
			return 0, err
		}
		defer stopAgones()
		maps.Copy(variables, ports)
	}
	program, err := r.start(variables)
	if err != nil {
		return 0, err
	}
	return r.follow(program)
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (r *runner) start(variables map[string]string) (*exec.Cmd, error) {
	program := exec.Command(r.Command[0], r.Command[1:]...)
	program.Env, program.Stdout, program.Stderr = os.Environ(), os.Stdout, os.Stderr
	for name, value := range variables {
		program.Env = append(program.Env, name+"="+value)
	}
	// In a group of its own, it gets a Ctrl-C only as a drain.
	program.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := program.Start(); err != nil {
		return nil, fmt.Errorf("the program cannot be started: %w", err)
	}
	return program, nil
}

func (r *runner) follow(program *exec.Cmd) (status int, _ error) {
	killAll := func() { _ = syscall.Kill(-program.Process.Pid, syscall.SIGKILL) } // as the end of a container does
	exited := make(chan struct{})
	defer func() {
		killAll()
		_ = program.Process.Kill() // it may have left its group
		<-exited
	}()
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
		if r.lifecycle.StopCommitted && overdue == nil {
			_ = program.Process.Signal(syscall.SIGTERM) // it may have ended
			overdue = time.After(stopTimeout)
		}
		select {
		case <-exited:
			return r.finish(program.ProcessState), nil
		case call := <-r.calls:
			call()
		case <-r.endpoint.Written():
			r.read()
		case <-r.Interrupts:
			if r.lifecycle.StopCommitted {
				killAll()
			} else if r.lifecycle.State.Draining {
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

// step is the loop that package lifecycle describes. It returns the time until the next timeout.
func (r *runner) step() (wait time.Duration, err error) {
	now := lifecycle.ReadClocks()
	if r.lifecycle.Allocating {
		r.claim(api.NewAllocation{}, true)
	}
	r.lifecycle.Tick(r.desired, now)
	if r.lifecycle.Drained(now) {
		err = r.publish()
		r.read()
		if r.lifecycle.Drained(lifecycle.ReadClocks()) {
			r.lifecycle.CommitStop("", now.Wall)
		}
	}
	wait = r.lifecycle.Tick(r.desired, now)
	return wait, errors.Join(err, r.publish())
}

func (r *runner) ready() bool { return r.lifecycle.ReadySignalled && !r.lifecycle.StopCommitted }

func (r *runner) read() { _ = r.endpoint.Read(r.lifecycle.HandleSignal, r.publish) } // the next step reports a failure

// publish brings the files and the socket up to date, and then passes the events to OnEvent.
func (r *runner) publish() error {
	err := r.endpoint.Publish(r.lifecycle.View(r.files, r.ready()), r.folder, r.watcher, r.receive)
	status := link.PodStatus{Phase: link.Running, Ready: r.ready(), Revision: 1, Reason: r.lifecycle.State.Reason}
	r.lifecycle.EmitEvents(status, Name, time.Now())
	for _, event := range r.lifecycle.EventLog.Events {
		r.OnEvent(event)
		r.desired.AckedEvent = event.Number
	}
	r.lifecycle.ApplyAssignment(r.desired, "", r.ready(), lifecycle.ReadClocks())
	return err
}

func (r *runner) finish(state *os.ProcessState) (status int) {
	status = state.ExitCode()
	if how, ok := state.Sys().(syscall.WaitStatus); ok && how.Signaled() {
		status = 128 + int(how.Signal())
	}
	r.read()
	r.lifecycle.RunEnded(time.Now())
	_ = r.publish() // nobody reads the files any more
	return status
}

// call has the loop do something, between the signals written so far and the publishing of its effect.
func (r *runner) call(ctx context.Context, do func() error) (published unit.SignalResponse, _ error) {
	done := make(chan error, 1)
	select {
	case r.calls <- func() {
		r.read()
		err := errors.Join(do(), r.publish())
		published = r.endpoint.Published
		done <- err
	}:
		err := <-done
		return published, err
	case <-r.ended:
		return published, errEnded
	case <-ctx.Done():
		return published, ctx.Err()
	}
}

func (r *runner) receive(ctx context.Context, request unit.SignalRequest) (unit.SignalResponse, error) {
	return r.call(ctx, func() error { return r.lifecycle.HandleSignal(request, lifecycle.ReadClocks()) })
}
