package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/test/lab/sealed"
)

// Daemon is a program that runs in the background.
type Daemon struct {
	t     T
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

// StartDaemon starts a command, which is killed when the test ends. Its output goes to the end of a file,
// since a pipe would tie it to the children that outlive it.
func StartDaemon(t T, cmd *exec.Cmd, log string) *Daemon {
	t.Helper()
	file, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must.Do(t, err)
	defer file.Close()
	cmd.Stdout, cmd.Stderr = file, file
	must.Do(t, cmd.Start())
	d := &Daemon{t, cmd, log, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		close(d.ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		<-d.ended
	})
	return d
}

// PID is the daemon's process ID.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Output is all that the daemon has written.
func (d *Daemon) Output() string {
	text, err := os.ReadFile(d.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Tail is the end of its output, for a failure's message.
func (d *Daemon) Tail() string {
	text := d.Output()
	return "--- " + filepath.Base(d.log) + "\n" + text[max(0, len(text)-8<<10):]
}

// Wait returns the exit code of a program that is to end by itself.
func (d *Daemon) Wait() int {
	d.t.Helper()
	select {
	case <-d.ended:
	case <-time.After(Timeout):
		d.t.Fatalf("%s did not end\n%s", d.cmd, d.Tail())
	}
	return d.cmd.ProcessState.ExitCode()
}

// Await is Eventually, but shows the daemon's output, and fails at once if the daemon has ended.
func (d *Daemon) Await(check func() error) {
	d.t.Helper()
	Eventually(d.t, func() error {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-d.ended:
			d.t.Fatalf("%v, and the program has ended (%v)\n%s", err, d.cmd.ProcessState, d.Tail())
		default:
		}
		return fmt.Errorf("%w\n%s", err, d.Tail())
	})
}

// Process is a process as its host sees it.
type Process struct {
	PID, Parent int
	// UID and GID are its real IDs on the host.
	UID, GID int
	Args     []string
	// InPod is set when it has a user namespace other than the host's.
	InPod bool
}

// Processes lists a host's live processes, oldest first.
func Processes(host *sealed.Host) (processes []Process) {
	hostUsers, _ := os.Readlink(host.Proc("ns/user"))
	for _, pid := range host.PIDs() {
		dir := "/proc/" + strconv.Itoa(pid)
		args, _ := os.ReadFile(dir + "/cmdline")
		status, _ := os.ReadFile(dir + "/status")
		users, err := os.Readlink(dir + "/ns/user")
		if err != nil || len(args) == 0 { // it has just ended
			continue
		}
		processes = append(processes, Process{
			PID: pid, Parent: ProcField(status, "PPid"), UID: ProcField(status, "Uid"), GID: ProcField(status, "Gid"),
			Args: strings.Split(strings.TrimRight(string(args), "\x00"), "\x00"), InPod: users != hostUsers,
		})
	}
	return processes
}

// Signal sends a process a signal. After SIGSTOP it waits until every thread has stopped: one thread has to be
// scheduled to stop the rest, which on a busy machine go on serving until then.
func Signal(t T, pid int, signal syscall.Signal) {
	t.Helper()
	must.Do(t, syscall.Kill(pid, signal))
	if signal != syscall.SIGSTOP {
		return
	}
	Eventually(t, func() error {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		for _, thread := range threads {
			if status, _ := os.ReadFile(thread); runnable.Match(status) {
				return fmt.Errorf("%s goes on after SIGSTOP", filepath.Dir(thread))
			}
		}
		return nil
	})
}

var runnable = regexp.MustCompile(`\nState:\t[RSD]`)

// ProcField is the first number of a "Name: number" line of a file under /proc, or 0.
func ProcField(file []byte, name string) (number int) {
	_, rest, _ := strings.Cut(string(file), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &number)
	return number
}
