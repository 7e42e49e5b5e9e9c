package sealed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Host is one machine inside a seal. It has its own network, mounts, /run, hostname and cgroup tree,
// and shares the seal's files and process ids. Hosts run side by side, and veths can join them.
type Host struct {
	// Dir is an empty folder that goes with the host.
	Dir string

	group  group
	holder *exec.Cmd
	thread int // the holder's thread that is in all the namespaces
}

// NewHost makes a host with loopback alone.
func NewHost() (_ *Host, err error) {
	if os.Getenv(roleVariable) != roleInside {
		return nil, errors.New("a host needs a seal around it: call sealed.Main from TestMain")
	}
	h := &Host{}
	h.Dir, err = os.MkdirTemp("", "host")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, h.Close())
		}
	}()
	if err := os.Chmod(h.Dir, 0o755); err != nil {
		return nil, err
	}
	h.group, err = newGroup(filepath.Base(h.Dir))
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	holder := reexec(roleHold, nil)
	holder.Env = append(holder.Env, h.group.variable())
	holder.Stdin, holder.Stdout, holder.Stderr = nil, nil, &complaint
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: hostNamespaces, Setpgid: true}
	if _, err := holder.StdinPipe(); err != nil {
		return nil, err
	}
	ready, err := holder.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	if _, err := fmt.Fscanln(ready, &h.thread); err != nil {
		return nil, fmt.Errorf("making a host: %w: %s", holder.Wait(), &complaint)
	}
	h.holder = holder
	return h, nil
}

func keepNamespaces() error {
	if err := setUpNamespaces(); err != nil {
		return err
	}
	fmt.Println(unix.Gettid())
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// Close kills the host's processes and removes all that it has.
func (h *Host) Close() error { return errors.Join(h.Halt(), detachLoops(h.Dir), os.RemoveAll(h.Dir)) }

// Halt kills the host's processes and ends its namespaces. Its folder stays.
func (h *Host) Halt() error {
	err := h.group.remove()
	if h.holder != nil {
		_ = h.holder.Wait() // killed with the rest
	}
	return err
}

// Command prepares a program that runs on the host. Add to its Env, never replace it.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	cmd := reexec(roleEnter, slices.Concat([]string{strconv.Itoa(h.thread), program}, args))
	cmd.Env = append(cmd.Env, h.group.variable())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nil, nil, nil
	return cmd
}

func enter() error {
	thread, argv := os.Args[1], os.Args[2:]
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if err := inheritedGroup().join(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil { // else a thread cannot change its mount namespace
		return err
	}
	for _, kind := range []string{"cgroup", "net", "uts", "mnt"} {
		if err := setns("/proc/" + thread + "/ns/" + kind); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Chdir(dir), os.Unsetenv(roleVariable), os.Unsetenv(groupVariable)); err != nil {
		return err
	}
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("executing %s: %w", program, unix.Exec(program, argv, os.Environ()))
}

func setns(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Setns(int(file.Fd()), 0); err != nil {
		return fmt.Errorf("entering %s: %w", path, err)
	}
	return nil
}

// Proc is a path under the /proc folder of a process that sits on the host, such as ns/net or mountinfo.
func (h *Host) Proc(name string) string { return fmt.Sprintf("/proc/%d/%s", h.thread, name) }

// Path is how this process reaches a path as the host sees it, such as one under its /run.
func (h *Host) Path(path string) string { return h.Proc("root") + path }

// InNetwork calls f on a thread in the host's network namespace. The sockets and processes that f itself
// makes stay there; the goroutines that it starts are outside.
func (h *Host) InNetwork(f func() error) error { return InNetwork(h.Proc("ns/net"), f) }

// InNetwork is a Host's, for the network namespace at a path.
func InNetwork(namespace string, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		own, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			result <- err
			return
		}
		defer own.Close()
		err = setns(namespace)
		if err == nil {
			err = f()
		}
		if unix.Setns(int(own.Fd()), 0) == nil { // else the thread ends with the goroutine
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// Dial connects from the host to an IP address and port.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.InNetwork(func() (err error) {
		// Racing address families would dial from other goroutines.
		conn, err = (&net.Dialer{FallbackDelay: -1}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a port on the host.
func (h *Host) Listen(network, address string) (listener net.Listener, err error) {
	err = h.InNetwork(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// PIDs lists the host's live processes, those of containers too.
func (h *Host) PIDs() []int {
	return slices.DeleteFunc(h.group.pids(), func(pid int) bool { return pid == h.holder.Process.Pid })
}

// Cgroups lists the cgroups that were made on the host, by their paths there.
func (h *Host) Cgroups() (paths []string) {
	for _, m := range h.group {
		for _, dir := range m.tree() {
			if path := dir[len(m.dir):]; path != "" && path != "/"+leaf {
				paths = append(paths, m.mount+path)
			}
		}
	}
	return paths
}
