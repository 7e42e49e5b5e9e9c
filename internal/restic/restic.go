// Package restic runs the machine's restic on a repository that this process serves, so that restic needs no credentials of a target.
package restic

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/zero/zero/internal/fsutil"
)

// ErrMissing is the error of a machine that has no restic.
var ErrMissing = errors.New("restic is not installed: install it, as with apt install restic")

// ErrNoRoom is the error of a restore whose files do not fit.
var ErrNoRoom = errors.New("the backup's files do not fit in the volume")

// MaxSparseness bounds the lengths of a volume's files, as a multiple of its size. restic reads every hole and every hard link,
// so a pod could otherwise hold up the whole cluster's backup for days.
const MaxSparseness = 64

// Installed reports whether the machine has a restic.
func Installed() bool {
	_, err := exec.LookPath("restic")
	return err == nil
}

// Program is a restic of 0.14 or later.
type Program struct {
	path string
	// RestoresHoles means that restore takes --sparse.
	RestoresHoles bool
}

// Find gives the machine's restic.
func Find(ctx context.Context) (*Program, error) {
	path, err := exec.LookPath("restic")
	if err != nil {
		return nil, ErrMissing
	}
	output, err := exec.CommandContext(ctx, path, "version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s does not run: %w", path, err)
	}
	var major, minor int
	if _, err := fmt.Sscanf(string(output), "restic %d.%d", &major, &minor); err != nil || major == 0 && minor < 14 {
		return nil, fmt.Errorf("backups need restic 0.14 or later, and %s is %.30q: install a newer one", path, output)
	}
	return &Program{path, major > 0 || minor >= 15}, nil
}

// Command is one run of restic.
type Command struct {
	Args []string
	// Repository answers restic's REST protocol. The body of an answer of 400 or more, but for 404 and 405, gives the cause.
	Repository http.Handler
	Password   string
	// Scratch is a directory in which restic gets one of its own, for its cache and its temporary files.
	Scratch string
	// Input, if set, writes restic's standard input. If it fails, restic is killed before it sees the end.
	Input  func(io.Writer) error
	Output io.Writer
	// Data, if set, is a directory that restic sees at DataPath. It then sees no other file of the machine but its libraries.
	Data string
	// TrustedAttributes lets it read and set those in Data.
	TrustedAttributes bool
}

// Run runs a command to its end. It fails with the repository's own error, if that is the cause.
func (p *Program) Run(ctx context.Context, c Command) error {
	scratch, err := makeScratch(c.Scratch)
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	gate := &gate{next: c.Repository, secret: rand.Text(), fail: fail, failures: map[string]int{}}
	server := &http.Server{
		Handler: gate, ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx },
	}
	go server.Serve(listener) //nolint:errcheck // it ends with Close, and restic says if it cannot connect
	defer server.Close()

	cmd := exec.CommandContext(ctx, p.path, c.Args...)
	var complaint tail
	cmd.Stdout, cmd.Stderr, cmd.Dir = cmp.Or(c.Output, io.Discard), &complaint, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	temp := scratch
	if c.Data != "" {
		cmd.Path, temp = confinedProgram, confinedTemp
	}
	cmd.Env = []string{
		"RESTIC_REPOSITORY=rest:http://zero:" + gate.secret + "@" + listener.Addr().String() + "/", "RESTIC_PASSWORD=" + c.Password,
		"TMPDIR=" + temp, "RESTIC_CACHE_DIR=" + temp + "/cache",
	}
	if c.Data == "" {
		runtime.LockOSThread() // restic is killed when the thread that has started it ends
		defer runtime.UnlockOSThread()
		err = runWithInput(cmd, c.Input, fail)
	} else {
		err = fsutil.OnDisposableThread(func() error {
			if err := confine(p.path, c.Data, scratch, c.TrustedAttributes); err != nil {
				return fmt.Errorf("confining it: %w", err)
			}
			return runWithInput(cmd, c.Input, fail)
		})
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("restic %s: %s", c.Args[0], cmp.Or(complaint.summary(gate.secret), err.Error()))
	}
	return nil
}

// makeScratch gives an absolute path, since restic runs in the root directory.
func makeScratch(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "")
}

func runWithInput(cmd *exec.Cmd, write func(io.Writer) error, fail context.CancelCauseFunc) error {
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if write != nil {
		err = write(input)
	}
	if err == nil {
		input.Close()
	} else if !errors.Is(err, syscall.EPIPE) { // restic has ended, and says why
		fail(err)
	}
	return errors.Join(cmd.Wait(), err)
}

// tail keeps the end of what restic says on standard error.
type tail struct{ text []byte }

func (t *tail) Write(data []byte) (int, error) {
	const kept = 16 << 10
	t.text = append(t.text, data...)
	if len(t.text) > 2*kept {
		t.text = bytes.Clone(t.text[len(t.text)-kept:])
	}
	return len(data), nil
}

// summary is the first and the last line that it has: a cause, and restic's verdict.
func (t *tail) summary(secret string) string {
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(t.text), secret, "***")), "\n")
	text := lines[0]
	if runes := []rune(text); len(runes) > 250 { // the cause comes after a path of any length
		text = string(runes[:120]) + "…" + string(runes[len(runes)-129:])
	}
	if len(lines) > 1 {
		text += fmt.Sprintf("; %.150s", lines[len(lines)-1])
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
