package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Daemon is a process that outlives the agent. Its arguments name the node, so a later agent finds it by them.
type Daemon struct {
	Name    string
	Program string
	Args    []string
	Env     []string
	Log     string
	// OwnMounts gives it a mount namespace of its own.
	OwnMounts bool
}

// Daemon describes a program that runs beside the node's agent.
func (l Layout) Daemon(name, program string, args ...string) Daemon {
	return Daemon{
		Name: name, Program: program, Args: args, Log: l.Stored(name + ".log"),
		// Nothing of the agent's own environment, such as a join token, is passed on.
		Env: []string{"PATH=" + filepath.Dir(l.Self) + ":/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR=" + l.Volatile(Temp)},
	}
}

// Keep has the daemon running until the context ends, and leaves it so. It gives up on one that keeps exiting at once.
func (d Daemon) Keep(ctx context.Context) error {
	for quickExits := 0; quickExits < 10; quickExits++ {
		began := time.Now()
		process := d.find()
		if process == nil {
			if err := d.start(); err != nil {
				return fmt.Errorf("starting %s: %w", d.Name, err)
			}
			process = d.find()
		}
		if process != nil {
			awaitExit(ctx, process)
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

func (d Daemon) start() error {
	_ = os.Rename(d.Log, d.Log+".1") // keep the last run's, and no more
	log, err := os.OpenFile(d.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(d.Program, d.Args...)
	command.Env, command.Dir, command.Stdout, command.Stderr = d.Env, "/", log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if d.OwnMounts {
		command.SysProcAttr.Cloneflags = unix.CLONE_NEWNS
	}
	if err := command.Start(); err != nil {
		return err
	}
	go func() { _ = command.Wait() }() // only to reap it
	// Start returns a moment before the kernel shows the new arguments.
	for range 1000 {
		if d.is(command.Process.Pid) || command.Process.Signal(syscall.Signal(0)) != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Stop ends the daemon, if it runs.
func (d Daemon) Stop() {
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		if process := d.find(); process != nil {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			if conn, err := process.SyscallConn(); err == nil {
				_ = conn.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
			}
			awaitExit(ctx, process)
			cancel()
		}
	}
}

// find gives a pidfd of the daemon, or nil.
func (d Daemon) find() *os.File {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !d.is(pid) {
			continue
		}
		fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
		if err != nil {
			continue
		}
		process := os.NewFile(uintptr(fd), d.Name)
		if d.is(pid) { // the id may have been reused before it was opened
			return process
		}
		process.Close()
	}
	return nil
}

// is trusts a process's arguments only if root started it, since any process can choose its own.
func (d Daemon) is(pid int) bool {
	if session, _ := unix.Getsid(pid); session != pid { // a child has its parent's arguments until it executes
		return false
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if !bytes.Contains(status, []byte("\nUid:\t0\t0\t")) {
		return false
	}
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	_, args, _ := strings.Cut(string(commandLine), "\x00")
	return args == strings.Join(d.Args, "\x00")+"\x00"
}

// awaitExit closes a pidfd once its process has exited or the context has ended.
func awaitExit(ctx context.Context, process *os.File) {
	defer process.Close()
	defer context.AfterFunc(ctx, func() { process.Close() })()
	if conn, err := process.SyscallConn(); err == nil {
		_ = conn.Read(func(fd uintptr) bool {
			for {
				if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
					return ready > 0
				}
			}
		})
	}
}
