package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/test/lab"
)

// process is a zero that a test talks to while it runs.
type process struct {
	t   *testing.T
	cmd *exec.Cmd
	// keyboard is the other side of its terminal, if it has one.
	keyboard *os.File
	ended    chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// piped starts a command with both of its outputs on one pipe.
func piped(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd}
	cmd.Stdout, cmd.Stderr = p, p
	must.Do(t, cmd.Start())
	p.reap(func() {})
	return p
}

// onTerminal starts a command on a terminal of 100 columns and 30 rows.
func onTerminal(t *testing.T, cmd *exec.Cmd, env ...string) *process {
	t.Helper()
	cmd.Env = append(append(cmd.Environ(), "TERM=xterm", "NO_COLOR="), env...)
	keyboard, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 100, Rows: 30})
	must.Do(t, err)
	t.Cleanup(func() { keyboard.Close() })
	p := &process{t: t, cmd: cmd, keyboard: keyboard}
	p.reap(func() { _, _ = io.Copy(p, keyboard) }) // it ends with EIO
	return p
}

func (p *process) reap(drain func()) {
	p.ended = make(chan struct{})
	go func() {
		drain()
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	p.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.ended
	})
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// sees waits until the output holds some text.
func (p *process) sees(want string) *process {
	p.t.Helper()
	lab.Eventually(p.t, func() error {
		select {
		case <-p.ended:
			wantIn(p.t, p.text(), want)
		default:
		}
		if text := p.text(); !strings.Contains(text, want) {
			return fmt.Errorf("%q is missing from:\n%s", want, text)
		}
		return nil
	})
	return p
}

func (p *process) types(keys string) *process {
	p.t.Helper()
	_, err := p.keyboard.WriteString(keys)
	must.Do(p.t, err)
	return p
}

func (p *process) interrupt() *process {
	p.t.Helper()
	must.Do(p.t, p.cmd.Process.Signal(syscall.SIGINT))
	return p
}

// exits waits for the end, checks the status and that the terminal is as it was, and returns the output.
func (p *process) exits(status int) string {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(lab.Timeout):
		p.t.Fatalf("it did not end; it wrote:\n%s", p.text())
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("the exit status is %d, not %d; it wrote:\n%s", got, status, p.text())
	}
	if p.keyboard != nil {
		modes, err := unix.IoctlGetTermios(int(p.keyboard.Fd()), unix.TCGETS)
		must.Do(p.t, err)
		if cooked := uint32(unix.ECHO | unix.ICANON); modes.Lflag&cooked != cooked {
			p.t.Fatal("the terminal was left in raw mode")
		}
	}
	return p.text()
}
