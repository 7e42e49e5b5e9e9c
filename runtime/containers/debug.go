package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/zero/zero/internal/loop"
)

// ErrTargetEnded means that the container beside which a debugger was to run has ended. The kernel then kills the debugger too.
var ErrTargetEnded = errors.New("the debugger's target has ended")

// Debug runs a command as a container of its own, in the PID namespace of the running container target, and returns its exit code.
// Closing the lifeline must make the command end, with all that it has started. Afterwards, Remove removes the container.
func (r *Runtime) Debug(ctx context.Context, s *Spec, target string, command Command, lifeline io.Closer) (int, error) {
	pid, err := r.PID(ctx, target)
	if err != nil {
		return 0, err
	}
	namespaces := fmt.Sprintf("/proc/%d/ns/", pid)
	processes, err := os.Open(namespaces + "pid")
	if err != nil {
		return 0, ErrTargetEnded
	}
	defer processes.Close()
	// The id may have been reused before it was opened.
	if !r.cgroups.contains(target, pid) {
		return 0, ErrTargetEnded
	}
	config, err := r.ociSpec(ctx, s)
	if err != nil {
		return 0, err
	}
	config.Process = command.process(config.Process)
	confineDebugger(config, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), processes.Fd()))
	create := func(ctx context.Context, streams cio.Creator) (containerd.Process, error) {
		return r.createAttached(ctx, s, config, streams)
	}
	code, err := r.runCommand(ctx, command, create, func(ctx context.Context, process containerd.Process) {
		// Killing the first process now would leave its children to the target's PID 1.
		lifeline.Close()
		for len(r.cgroups.members(s.ID)) > 0 { // containerd may be away, and the agent may be stopping
			if !loop.Sleep(ctx, 5*time.Millisecond) {
				break
			}
		}
		process.IO().Cancel()
	})
	// A process gives up its mount namespace before the kernel kills the rest of its PID namespace.
	if (err != nil || code == ExitKilled) && !exists(namespaces+"mnt") {
		return 0, ErrTargetEnded
	}
	return code, err
}

// createAttached creates a container whose streams are a command's.
func (r *Runtime) createAttached(ctx context.Context, s *Spec, config *specs.Spec, streams cio.Creator) (_ containerd.Process, err error) {
	attached, err := streams(s.ID)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			attached.Cancel()
			attached.Close()
		}
	}()
	fifos := attached.Config()
	request := &tasks.CreateTaskRequest{
		ContainerID: s.ID, Stdin: fifos.Stdin, Stdout: fifos.Stdout, Stderr: fifos.Stderr, Terminal: fifos.Terminal,
	}
	if err := r.create(ctx, s, config, request); err != nil {
		return nil, err
	}
	container, err := r.client.LoadContainer(ctx, s.ID)
	if err != nil {
		return nil, err
	}
	return container.Task(ctx, func(*cio.FIFOSet) (cio.IO, error) { return attached, nil })
}

// confineDebugger joins a PID namespace, and adds the capability to look into processes of any of the pod's users.
//
// That capability also keeps the target out: the kernel lets no process trace one that has a capability which it lacks, or open
// that one's root, files or memory under /proc. So no process of a debugger may give it up. None can change its user or its
// bounding set, and capset does nothing. It reports success, since programs such as ping insist on dropping their capabilities.
func confineDebugger(config *specs.Spec, pidNamespace string) {
	linux, capabilities := config.Linux, config.Process.Capabilities
	for i := range linux.Namespaces {
		if linux.Namespaces[i].Type == specs.PIDNamespace {
			linux.Namespaces[i].Path = pidNamespace
		}
	}
	kept := slices.DeleteFunc(append([]string{"CAP_SYS_PTRACE"}, capabilities.Bounding...), func(name string) bool {
		return name == "CAP_SETUID" || name == "CAP_SETGID" || name == "CAP_SETPCAP"
	})
	capabilities.Bounding, capabilities.Permitted, capabilities.Effective = kept, kept, kept
	for i, rule := range linux.Seccomp.Syscalls {
		linux.Seccomp.Syscalls[i].Names = slices.DeleteFunc(rule.Names, func(name string) bool { return name == "capset" })
	}
	linux.Seccomp.Syscalls = append(linux.Seccomp.Syscalls,
		specs.LinuxSyscall{Names: []string{"capset"}, Action: specs.ActErrno, ErrnoRet: new(uint(0))})
}
