package host

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/process"
)

// Daemon is a process that outlives the agent. Its arguments name the node, so a later agent finds it by them.
type Daemon struct {
	Name    string
	Program string
	Args    []string
	Env     []string
	Log     string
	// Files are inherited, from descriptor 3 on.
	Files []*os.File
	// OwnMounts gives it a mount namespace of its own.
	OwnMounts bool
	// Cgroup, if set, takes it out of reach of whatever stops the agent's service.
	Cgroup string
	// Started, if set, is called after each start.
	Started func()
}

// Daemon describes a program that runs beside the node's agent.
func (l Layout) Daemon(name, program string, args ...string) Daemon {
	return Daemon{
		Name: name, Program: program, Args: args, Log: l.Stored(name + ".log"),
		// Nothing of the agent's own environment, such as a join token, is passed on.
		Env: []string{"PATH=" + filepath.Dir(l.Self) + ":/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR=" + l.Volatile(Temp)},
	}
}

// Supervise has the daemon running until the context ends, and leaves it so. It gives up on one that keeps exiting at once.
func (d Daemon) Supervise(ctx context.Context) error {
	for quickExits := 0; quickExits < 10; quickExits++ {
		began := time.Now()
		found := process.Find(d.is)
		if len(found) == 0 {
			if err := d.start(); err != nil {
				return fmt.Errorf("starting %s: %w", d.Name, err)
			}
			found = process.Find(d.is)
			if d.Started != nil {
				d.Started()
			}
		}
		for _, running := range found {
			running.Await(ctx)
		}
		if ctx.Err() != nil {
			return nil
		}
		slog.Warn("starting " + d.Name + " again, as it exited")
		if time.Since(began) > 5*time.Second {
			quickExits = -1
		}
		time.Sleep(time.Duration(quickExits+1) * 20 * time.Millisecond)
	}
	log, _ := os.ReadFile(d.Log)
	log = bytes.TrimSpace(log)
	return fmt.Errorf("%s keeps exiting; %s ends with: %s", d.Name, d.Log, log[bytes.LastIndexByte(log, '\n')+1:])
}

// start returns once the daemon can be found by its arguments.
func (d Daemon) start() error {
	started, err := d.Start()
	if err != nil {
		return err
	}
	defer started.Close()
	// Start returns a moment before the kernel shows the new arguments.
	for range 1000 {
		if process.Match(d.is).Has(started.PID) || unix.Kill(started.PID, 0) != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Start starts a process of the daemon, whether or not one runs.
func (d Daemon) Start() (process.Process, error) {
	_ = os.Rename(d.Log, d.Log+".1") // keep the last run's, and no more
	log, err := os.OpenFile(d.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return process.Process{}, err
	}
	defer log.Close()
	command := exec.Command(d.Program, d.Args...)
	command.Env, command.Dir, command.Stdout, command.Stderr, command.ExtraFiles = d.Env, "/", log, log, d.Files
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if d.OwnMounts {
		err = withOwnMounts(command.Start)
	} else {
		err = command.Start()
	}
	if err != nil {
		return process.Process{}, err
	}
	started, err := process.Open(command.Process.Pid)
	go func() { _ = command.Wait() }() // only to reap it
	if err == nil && d.Cgroup != "" {
		if err := containers.MoveToCgroup(d.Cgroup, started.PID); err != nil && command.Process.Kill() == nil {
			started.Close()
			return process.Process{}, err
		}
	}
	return started, err
}

// Stop ends the daemon, if it runs.
func (d Daemon) Stop() { End(process.Find(d.is)) }

// Outdated finds the daemon if it runs a program that has since been replaced.
func (d Daemon) Outdated() []process.Process {
	return process.Find(func(pid int, args []string) bool { return d.is(pid, args) && process.Outdated(pid, d.Program) })
}

// End asks processes to exit, and kills those that do not.
func End(processes []process.Process) {
	for _, running := range processes {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		kill := time.AfterFunc(10*time.Second, func() { running.Signal(unix.SIGKILL) })
		running.Signal(unix.SIGTERM)
		running.Await(ctx)
		kill.Stop()
		cancel()
	}
}

// is passes over a child, which has its parent's arguments until it executes.
func (d Daemon) is(pid int, args []string) bool {
	session, _ := unix.Getsid(pid)
	return session == pid && slices.Equal(args, d.Args)
}
