// Package process finds processes by their arguments or their user, and holds them so that a reused id reaches no other.
package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/sockets"
)

// Process is a pidfd. Close frees it.
type Process struct {
	*os.File
	PID int
}

// Match picks processes by their id and the arguments after the program's name.
type Match func(pid int, args []string) bool

// Find holds each process that matches.
func Find(match Match) []Process { return find(match.Has) }

// OfUser holds each process that runs as a user in this one's network namespace. A container of the host may use the same IDs.
func OfUser(uid int) []Process {
	own, _ := os.Readlink("/proc/self/ns/net")
	return find(func(pid int) bool {
		if !runsAs(pid, uid) {
			return false
		}
		network, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
		return err == nil && network == own
	})
}

// Open holds a process. The caller knows that the id is still that process's.
func Open(pid int) (Process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return Process{}, err
	}
	return Process{os.NewFile(uintptr(fd), strconv.Itoa(pid)), pid}, nil
}

func find(matches func(pid int) bool) (found []Process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !matches(pid) {
			continue
		}
		held, err := Open(pid)
		if err != nil {
			continue
		}
		// The id may have been reused before it was opened.
		if matches(pid) {
			found = append(found, held)
		} else {
			held.Close()
		}
	}
	return found
}

// Has trusts a process's arguments only if root started it, since any process can choose its own.
func (match Match) Has(pid int) bool { return runsAs(pid, 0) && match(pid, Process{PID: pid}.Args()) }

func runsAs(pid, uid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return bytes.Contains(status, fmt.Appendf(nil, "\nUid:\t%d\t%[1]d\t", uid))
}

// Args are those after the program's name.
func (p Process) Args() []string {
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
	return arguments(string(commandLine))
}

func arguments(commandLine string) []string {
	return strings.Split(strings.TrimSuffix(commandLine, "\x00"), "\x00")[1:]
}

// Signal signals the process, if it still runs.
func (p Process) Signal(signal unix.Signal) {
	_ = sockets.WithDescriptor(p.File, func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) })
}

// Await closes the pidfd once its process has exited or the context has ended.
func (p Process) Await(ctx context.Context) {
	defer p.Close()
	defer context.AfterFunc(ctx, func() { p.Close() })()
	if conn, err := p.SyscallConn(); err == nil {
		_ = conn.Read(func(fd uintptr) bool {
			for {
				if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
					return ready > 0
				}
			}
		})
	}
}
