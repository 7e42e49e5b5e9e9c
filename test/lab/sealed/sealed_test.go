package sealed

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { Main(m) }

func TestSealShowsOnlyItself(t *testing.T) {
	if os.Getppid() != 1 {
		t.Errorf("the parent is %d, want PID 1", os.Getppid())
	}
	if state, err := os.ReadFile("/sys/class/net/lo/flags"); err != nil || string(state) != "0x9\n" {
		t.Errorf("loopback's flags are %q (%v), want it up", state, err)
	}
	if routes, err := os.ReadFile("/proc/net/route"); err != nil || strings.Count(string(routes), "\n") > 1 {
		t.Errorf("routes: %s (%v), want none", routes, err)
	}
	if entries, err := os.ReadDir("/run"); err != nil || len(entries) > 0 {
		t.Errorf("/run holds %v (%v), want nothing", entries, err)
	}
}

func newHost(t *testing.T) *Host {
	t.Helper()
	h, err := NewHost()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	return h
}

// mess leaves a process, a cgroup, a file in /run and a loop device behind.
const mess = `set -e
	cgroup=/sys/fs/cgroup/pids; [ -d $cgroup ] || cgroup=/sys/fs/cgroup
	mkdir $cgroup/mess; sleep 600 >/dev/null 2>&1 & echo $! >$cgroup/mess/cgroup.procs
	touch /run/mess; truncate -s 1M "$1/disk"; losetup -f "$1/disk"`

func TestHostsAreApart(t *testing.T) {
	a, b := newHost(t), newHost(t)
	if out, err := a.Command("sh", "-c", mess, "sh", a.Dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	held := func(h *Host) []int { return []int{len(h.PIDs()), len(h.Cgroups()), len(Loops(h.Dir))} }
	if got := held(a); !slices.Equal(got, []int{1, 1, 1}) || !exists(a.Path("/run/mess")) {
		t.Errorf("the first host has %v processes, cgroups and loop devices, want one each and /run/mess", got)
	}
	if got := held(b); !slices.Equal(got, []int{0, 0, 0}) || exists(b.Path("/run/mess")) {
		t.Errorf("the second host has %v processes, cgroups and loop devices, want none and no /run/mess", got)
	}

	listener, err := a.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if _, err := a.Dial(t.Context(), "tcp", listener.Addr().String()); err != nil {
		t.Errorf("a host cannot reach its own port: %v", err)
	}
	if _, err := b.Dial(t.Context(), "tcp", listener.Addr().String()); err == nil {
		t.Error("a host reached another's loopback")
	}
}

// TestNothingOutlivesASeal runs itself in a second seal, where it makes a mess and ends badly.
func TestNothingOutlivesASeal(t *testing.T) {
	if ending := os.Getenv("ENDING"); ending != "" {
		if out, err := exec.Command("sh", "-c", mess, "sh", os.TempDir()).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		fmt.Println(os.TempDir())
		if ending == "panic" {
			panic(ending)
		}
		time.Sleep(time.Hour)
	}
	for ending, code := range map[string]int{"panic": 2, "interrupt": 130} {
		t.Run(ending, func(t *testing.T) {
			h := newHost(t)
			program, err := os.Executable()
			if err != nil {
				t.Fatal(err)
			}
			cmd := h.Command(program, "-test.run=^TestNothingOutlivesASeal$")
			cmd.Env = append(cmd.Env, "ENDING="+ending)
			out, err := cmd.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			dir, _ := bufio.NewReader(out).ReadString('\n')
			dir = strings.TrimSpace(dir)
			if !filepath.IsAbs(dir) {
				t.Fatalf("the inner seal said %q, want its folder", dir)
			}
			if ending == "interrupt" {
				_ = cmd.Process.Signal(unix.SIGINT)
			}
			_ = cmd.Wait()
			if cmd.ProcessState.ExitCode() != code {
				t.Errorf("it ended with %v, want exit code %d", cmd.ProcessState, code)
			}
			if exists(dir) || len(h.PIDs())+len(h.Cgroups())+len(Loops(dir)) > 0 {
				t.Errorf("left: folder %v, processes %v, cgroups %v, loops %v", exists(dir), h.PIDs(), h.Cgroups(), Loops(dir))
			}
		})
	}
}
