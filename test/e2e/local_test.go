package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// laptop is a folder of a user who is not root, with a copy of zero and no config.
type laptop struct {
	*testing.T
	home string
}

const laptopUser = 65534

func newLaptop(t *testing.T) laptop {
	home, err := os.MkdirTemp("/tmp", "laptop")
	l := laptop{t, home}
	l.must(err)
	t.Cleanup(func() { os.RemoveAll(home) })
	l.must(exec.Command("cp", lab.Path(t, "bin/zero"), lab.Path(t, "examples/script/serve.sh"), home).Run())
	l.must(exec.Command("chown", "-R", fmt.Sprint(laptopUser), home).Run())
	return l
}

func (l laptop) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l laptop) path(name string) string { return filepath.Join(l.home, name) }

func (l laptop) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(l.Context(), l.path("zero"), append([]string{"contract"}, args...)...)
	cmd.Dir, cmd.Env = l.home, []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: laptopUser, Gid: laptopUser}}
	return cmd
}

// expect runs a verb of zero contract to its end.
func (l laptop) expect(code int, want string, args ...string) {
	l.Helper()
	cmd := l.command(args...)
	if text, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != code || !bytes.Contains(text, []byte(want)) {
		l.Fatalf("%q: %v, want %d and %q in:\n%s", args, err, code, want, text)
	}
}

// local starts a program, and waits until it runs.
func (l laptop) local(args ...string) *exec.Cmd {
	log, err := os.Create(l.path("log"))
	l.must(err)
	defer log.Close()
	cmd := l.command(append([]string{"local"}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	l.must(cmd.Start())
	l.await("unit.started")
	return cmd
}

func (l laptop) await(want string) {
	l.Helper()
	lab.Eventually(l, func() error {
		if log, _ := os.ReadFile(l.path("log")); !bytes.Contains(log, []byte(want)) {
			return fmt.Errorf("no %q in:\n%s", want, log)
		}
		return nil
	})
}

func (l laptop) ends(cmd *exec.Cmd, code int) {
	l.Helper()
	_ = cmd.Wait()
	equal(l.T, "exit status", cmd.ProcessState.ExitCode(), code)
	if _, err := os.Stat(l.path(".zaroz")); !errors.Is(err, fs.ErrNotExist) {
		l.Errorf("the folder is left: %v", err)
	}
}

func TestAProgramRunsUnderTheContractWithoutRoot(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	l.expect(1, "start one with `zero contract local`", "allocate")
	l.expect(1, "after --", "local", "sh")
	l.expect(1, "cannot be started", "local", "--", "./absent")
	l.expect(7, `1 local.local {"a":1}`, "local", "--user-data", `{"a": 1}`, "--", "sh", "-c",
		`echo $ZAROZ_CONTRACT_VERSION $ZAROZ_PRIVATE_NAME $(cat $ZAROZ_DIR/user-data.json); exit 7`)
	l.expect(143, `"reason":"shutdown"`, "local", "--", "sh", "-c", `touch $ZAROZ_DIR/signals/shutdown; exec sleep 1000`)
	for folder, want := range map[string]string{l.home: "holds other files", strings.Repeat("long", 30): "shorter"} {
		cmd := l.command("local", "--", "true")
		cmd.Env = append(cmd.Env, "ZAROZ_DIR="+folder)
		text, _ := cmd.CombinedOutput()
		contains(t, string(text), want)
	}

	killed := l.local("--", "sh", "-c", `touch $ZAROZ_DIR/signals/ready; exec sleep 1000`)
	l.expect(0, "generation 1", "allocate", "--wait")
	l.expect(1, "another program is running", "local", "--", "true")
	l.must(killed.Process.Kill())
	_ = killed.Wait()

	script := l.local("--", "sh", "serve.sh")
	for i, name := range []string{`"alice"`, `"bob"`} {
		l.expect(0, fmt.Sprint("generation ", i+1), "allocate", "--wait", "--user-data", name)
		l.await("serving " + name)
	}
	l.expect(0, "Draining", "drain")
	l.ends(script, 0)
}

func TestTheSDKSteersALocalUnitThroughADrain(t *testing.T) {
	l := newLaptop(t)
	program := l.local("--label", "own=yes", "--", "sleep", "1000")
	t.Setenv("ZAROZ_DIR", l.path(".zaroz"))
	self, err := sdk.Open()
	l.must(err)
	ctx := t.Context()
	ok := func(state sdk.State, err error) sdk.State {
		t.Helper()
		l.must(err)
		return state
	}
	l.expect(1, "has not sent the ready signal", "allocate")
	equal(t, "ready", ok(self.Ready(ctx)).Ready, true)
	ok(self.Accepting(ctx, false))
	equal(t, "accepting", ok(self.State(ctx)).Accepting, false)
	l.expect(1, "is not accepting", "allocate")
	ok(self.Accepting(ctx, true))
	ok(self.Busy(ctx))
	l.expect(1, "is busy", "allocate")
	ok(self.Idle(ctx))
	l.expect(1, "labels", "allocate", "--label", "=nameless")

	l.expect(0, "generation 1", "allocate", "--ttl", "1s")
	l.await(`"reason":"ttl"`)
	l.expect(0, "generation 2", "allocate", "--label", "match=7", "--user-data", "[1]")
	held := ok(self.AwaitAllocation(ctx))
	equal(t, "the allocation", fmt.Sprintf("%v %s", held.Unit.Labels, held.UserData), "map[match:7 own:yes] [1]")
	l.expect(1, "allocated already", "allocate")
	refusedAs[sdk.State](t, api.Conflict)(self.Release(ctx, 1))
	equal(t, "after a release", ok(self.Release(ctx, 2)).Allocation, nil)

	l.expect(0, "generation 3", "allocate")
	l.must(program.Process.Signal(os.Interrupt))
	equal(t, "the reason", ok(self.AwaitDrain(ctx)).State.Reason, "stop")
	if state := ok(self.Busy(ctx)); state.Allocation == nil || !state.Ready {
		t.Errorf("a drain does not wait for an allocated program: %+v", state)
	}
	l.must(program.Process.Signal(os.Interrupt))
	l.ends(program, 143)
	l.await(`"generation":3,"reason":"stop"`)
}
