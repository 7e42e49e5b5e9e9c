package cli

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/must"

	"github.com/creack/pty"
	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// shellSpec runs a script in busybox. The more are further members of the top level.
func shellSpec(name, script string, more ...string) string {
	quoted, _ := json.Marshal(script)
	return fmt.Sprintf(`{%s}`, strings.Join(append(more, fmt.Sprintf(`"name": %q, "pod": {"containers": [
		{"name": "main", "image": "busybox:lab", "command": ["sh", "-c", %s],
		"limits": {"memory_mib": 32}, "stop": {"signal": "SIGKILL"}}]}`, name, quoted)), ", "))
}

// cluster is a whole Zero, used through bin/zero.
type cluster struct {
	*lab.Zero
	t *testing.T
}

func startCluster(t *testing.T) *lab.Zero {
	z := lab.Start(t, lab.Options{})
	z.Push(lab.Busybox(t))
	return z
}

func (c cluster) zero(status int, input string, args ...string) lab.Result {
	c.t.Helper()
	result := c.CLIWithInput(input, args...)
	if result.Code != status {
		c.Fatalf("zero %s exited with %d, not %d:\n%s%s", strings.Join(args, " "), result.Code, status, result.Stdout, result.Stderr)
	}
	return result
}

func (c cluster) deploy(status int, spec string, flags ...string) lab.Result {
	c.t.Helper()
	return c.zero(status, spec, append([]string{"apply", "-", "--yes", "--wait"}, flags...)...)
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestWithPods(t *testing.T) {
	t.Parallel()
	z := startCluster(t)
	for name, test := range map[string]func(*testing.T, cluster){
		"a service's life": testServiceLife, "stalled": testStalled, "superseded": testSuperseded, "jobs": testJobs,
		"status in a rollout": testStatusInARollout, "a unit that succeeds at once": testShortUnit,
		"logs": testLogs, "exec": testExec, "exec on a terminal": testExecOnTerminal, "forward": testForward,
		"debug on a terminal": testDebugOnTerminal, "roles": testRoles,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, cluster{z.For(t), t})
		})
	}
}

func testServiceLife(t *testing.T, c cluster) {
	wantIn(t, c.deploy(0, shellSpec("life", "echo one; exec sleep 600")).Stdout, "the pods fit", "life, at revision 1: 1 of 1 ready.")
	wantIn(t, c.zero(0, "", "scale", "life", "2", "--wait").Stdout, "~ settings.replicas: 1 -> 2", "2 of 2 ready")
	before := c.Units("life")
	wantIn(t, c.zero(0, "", "units", "life").Stdout, before[0].Key+"  ready", before[1].Address.String())
	wantIn(t, c.zero(0, "", "status", "life").Stdout, "2 of 2 ready", "Unit "+before[1].Key+": ready", "main (main): running for",
		"ready, 0 restarts")
	wantIn(t, c.zero(0, "", "node", "list").Stdout, "  ready  ")

	c.zero(0, "", "restart", "life", "--wait")
	for _, unit := range c.Units("life") {
		if unit.State != api.UnitReady || unit.Pod == before[0].Pod || unit.Pod == before[1].Pod {
			t.Fatalf("restart --wait ended early:\n%s", c.Describe("life"))
		}
	}

	c.deploy(0, shellSpec("life", "echo two; exec sleep 600"))
	var result outcome
	must.Do(t, json.Unmarshal([]byte(c.zero(0, "", "rollback", "life", "--wait", "--json").Stdout), &result))
	if result.Revision != 3 || result.Status.Updated != 2 {
		t.Fatalf("rollback --wait gave revision %d and %+v", result.Revision, result.Status)
	}
	piped(t, c.Command("logs", "life", "-f")).sees("one\n").interrupt().exits(0)

	wantText(t, c.zero(0, "", "delete", "life", "--yes", "--wait").Stdout, "Deleted life.\n")
	c.zero(1, "", "status", "life")
}

func testStalled(t *testing.T, c cluster) {
	crashing := strings.Replace(shellSpec("crash", `printf 'no \033]0;title\007config\n'; exit 7`,
		`"settings": {"rollout": {"stall_seconds": 2}}`),
		`"limits"`, `"readiness": {"tcp": {"port": 80}}, "limits"`, 1)
	wantIn(t, c.deploy(1, crashing).Stderr, "crash is stalled")
	c.Eventually(func() error {
		status := c.zero(0, "", "status", "crash").Stdout
		crash := regexp.MustCompile(`(?s)restarts?, next try in \d+s\n +last exit [^\n]*code 7.*\| no \\x1b]0;title\\aconfig\n`)
		if !crash.MatchString(status) {
			return fmt.Errorf("the status lacks the crash:\n%s", status)
		}
		return nil
	})
	wantIn(t, c.deploy(1, crashing).Stderr, `| no \x1b]0;title\aconfig`)
	c.Delete("crash")
}

// neverReady waits for a file that nothing makes.
func neverReady(name string) string {
	return strings.Replace(shellSpec(name, "echo waiting; exec sleep 600"), `"limits"`,
		`"readiness": {"exec": {"command": ["ls", "/tmp/go"]}, "period_seconds": 1}, "limits"`, 1)
}

func (c cluster) startWaiting(name string) *process {
	cmd := c.Command("apply", "-", "--yes", "--wait")
	cmd.Stdin = strings.NewReader(neverReady(name))
	return piped(c.t, cmd).sees(name + ": 0 of 1 ready")
}

func testStatusInARollout(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("mixed", "exec sleep 600"))
	c.Apply(neverReady("mixed"))
	wantIn(t, c.zero(0, "", "status", "mixed").Stdout, "0 of 1 ready, 1 old")
	wantIn(t, c.zero(0, "", "status").Stdout, "0/1, 1 old")
}

func testSuperseded(t *testing.T, c cluster) {
	wantIn(t, c.deploy(1, neverReady("slow"), "--timeout", "300ms").Stderr, "gave up waiting after 300ms", "zero status slow")
	wantIn(t, c.startWaiting("slow").interrupt().exits(130), "interrupted")

	live := onTerminal(t, c.Command("restart", "slow", "--wait")).sees("slow: 0 of 1 ready").interrupt().exits(130)
	if !regexp.MustCompile(`1\.\r\n(slow: [^\n]*\r\x1b\[K)+\S*zero:`).MatchString(live) {
		t.Fatalf("progress was not one line, redrawn and then removed: %q", live)
	}

	waiting := c.startWaiting("slow")
	c.Apply(shellSpec("slow", "exec sleep 600"))
	wantIn(t, waiting.exits(1), "revision 1 of slow was superseded by revision 2")

	waiting = c.startWaiting("slow")
	c.Delete("slow")
	wantIn(t, waiting.exits(1), "slow was deleted during the wait")
}

func testShortUnit(t *testing.T, c cluster) {
	c.deploy(0, strings.Replace(shellSpec("short", "true", `"settings": {"replicas": 0}`), `"pod": {`, `"pod": {"restart": "never", `, 1))
	wantIn(t, c.zero(0, "", "unit", "start", "short", "alice", "--wait").Stdout, "Unit alice is")
}

func testJobs(t *testing.T, c cluster) {
	wantIn(t, c.deploy(0, shellSpec("good", "echo done", `"kind": "job"`)).Stdout, "Started run", "\ndone\n")
	wantText(t, c.zero(0, "", "run", "good", "--wait").Stdout, "done\n")

	failing := shellSpec("bad", "echo trying; exit 42", `"kind": "job"`, `"settings": {"retries": 1}`)
	result := c.deploy(42, failing)
	wantIn(t, result.Stdout, "\ntrying\ntrying\n")
	wantIn(t, result.Stderr, "of bad failed")
	wantIn(t, c.deploy(42, failing).Stdout, "Nothing to change", "\ntrying\n")

	c.Apply(shellSpec("bad", "exit 42", `"kind": "job"`))
	var run api.Unit
	must.Do(t, json.Unmarshal([]byte(c.zero(42, "", "run", "bad", "--wait", "--json").Stdout), &run))
	if run.State != api.UnitFailed || run.Run.Trigger != "manual" {
		t.Fatalf("run --wait --json printed %+v", run)
	}

	late := shellSpec("late", "exec sleep 600", `"kind": "cron_job"`, `"settings": {"schedule": "0 0 29 2 *", "timeout_seconds": 1}`)
	wantIn(t, c.deploy(0, late).Stdout, "late is next due at")
	if result := c.CLI("run", "late", "--wait"); result.Code == 0 || !strings.Contains(result.Stderr, "of late failed") {
		t.Fatalf("a run that timed out gave %+v", result)
	}
}

func testLogs(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("talk",
		`printf 'one\n\033[31mtwo\033[0m\033[2J\r\nthree\n'; until [ -e /tmp/go ]; do sleep 0.1; done; echo four >&2; exec sleep 600`))
	key := c.Units("talk")[0].Key
	c.WaitLog("talk", key, "", "three")
	wantText(t, c.zero(0, "", "logs", "talk").Stdout, "one\n\x1b[31mtwo\x1b[0m\x1b[2J\r\nthree\n")
	wantText(t, onTerminal(t, c.Command("logs", "talk", "--unit", key)).exits(0), "one\r\ntwo\\x1b[2J\r\nthree\r\n")
	if line := c.zero(0, "", "logs", "talk", "--unit", key, "-c", "main", "--tail", "1",
		"--timestamps").Stdout; !regexp.MustCompile(`^\d{4}-\S+\.\d{6}Z three\n$`).MatchString(line) {
		t.Fatalf("--tail 1 --timestamps printed %q", line)
	}
	wantIn(t, c.zero(1, "", "logs", "talk", "-c", "nobody").Stderr, "nobody")
	full := c.Host.Command("sh", "-c", `exec "$0" --config "$1" logs talk -f >/dev/full`, lab.Path(t, "bin/zero"), c.ConfigFile())
	wantIn(t, piped(t, full).exits(1), "no space left")

	following := piped(t, c.Command("logs", "talk", "-f", "--json")).sees(`"text":"three"`)
	c.zero(0, "", "exec", "talk", "--", "touch", "/tmp/go")
	following.sees(`"stream":"stderr","text":"four"}`)
	c.Delete("talk")
	following.exits(0)
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return string(data)
}

func testExec(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("box", "exec sleep 600"))
	result := c.zero(3, "", "exec", "box", "--", "sh", "-c", "echo out; echo err >&2; exit 3")
	wantText(t, result.Stdout+"|"+result.Stderr, "out\n|err\n")
	wantText(t, c.zero(0, "", "exec", "box", "--", "printf", "[%s]", "", "a b", "$HOME", "--json", "&x=1").Stdout,
		"[][a b][$HOME][--json][&x=1]")
	wantText(t, c.zero(0, "not passed", "exec", "box", "--", "cat").Stdout, "")
	if data := noise(3 << 20); c.zero(0, data, "exec", "box", "-i", "--", "cat").Stdout != data {
		t.Fatal("3 MiB did not come back from cat as they went in")
	}
	wantText(t, c.zero(0, noise(3<<20), "exec", "box", "-i", "--", "echo", "unread").Stdout, "unread\n")
	wantText(t, c.zero(5, "", "exec", "box", "--json", "--", "sh", "-c", "echo hi; exit 5").Stdout,
		`{"stream":"stdout","text":"hi\n"}`+"\n"+`{"exit_code":5}`+"\n")
	wantIn(t, c.zero(0, "", "exec", "box", "--json", "--", "printf", `\377`).Stdout, `"bytes":"/w=="`)
	wantIn(t, c.zero(1, "", "exec", "box", "--", "no-such-program").Stderr, "no-such-program")
	piped(t, c.Command("exec", "box", "--", "sh", "-c", "echo up; exec sleep 600")).sees("up").interrupt().exits(130)
}

func testExecOnTerminal(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("shell", "exec sleep 600"))
	wantText(t, onTerminal(t, c.Command("exec", "shell", "--", "printf", `\033[2Jhi`)).exits(0), `\x1b[2Jhi`)

	useShell(t, onTerminal(t, c.Command("exec", "shell", "-it", "--", "sh")))
}

func testDebugOnTerminal(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("beside", "exec sleep 600"))
	useShell(t, onTerminal(t, c.Command("debug", "beside")).sees("under /target"))
	wantIn(t, c.zero(1, "", "debug", "beside", "ls").Stderr, "put any command after --")
}

func useShell(t *testing.T, shell *process) {
	shell.sees("# ")
	shell.types("stty size\r").sees("30 100")
	must.Do(t, pty.Setsize(shell.keyboard, &pty.Winsize{Cols: 120, Rows: 40}))
	shell.types(`until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo re""sized` + "\r").sees("resized")
	shell.types(`sh -c 'trap "echo cau""ght; exit" INT; echo as""leep; while :; do sleep 0.1; done'` + "\r").sees("asleep")
	shell.types("\x03").sees("caught").types("exit 9\r").exits(9)
}

func testForward(t *testing.T, c cluster) {
	hashing := func(label string) string {
		text := shellSpec("hash", "exec nc -ll -p 7000 -e sh -c 'sha256sum; echo "+label+"'")
		text = strings.Replace(text, `"limits"`, `"readiness": {"tcp": {"port": "hash"}}, "limits"`, 1)
		return strings.Replace(text, `"containers"`, `"listens": [{"name": "hash", "port": 7000}], "containers"`, 1)
	}
	c.deploy(0, hashing("first"))
	// The answer comes only after the end of the input, so it shows that each direction closes by itself.
	ask := func(address, data string) (string, error) {
		conn, err := c.Host.Dial(t.Context(), "tcp", address)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, data) // the read meets any error too
		_ = conn.(*net.TCPConn).CloseWrite()
		answer, err := io.ReadAll(conn)
		return string(answer), err
	}
	wantHash := func(address, label string) {
		t.Helper()
		data := noise(1 << 20)
		answer, err := ask(address, data)
		must.Do(t, err)
		wantText(t, answer, fmt.Sprintf("%x  -\n%s\n", sha256.Sum256([]byte(data)), label))
	}
	start := func(port string) (*process, string) {
		p := piped(t, c.Command("forward", "hash", port, "--json")).sees("\n")
		var printed forwarder
		must.Do(t, json.Unmarshal([]byte(p.text()), &printed))
		return p, printed.Address
	}

	named, address := start("hash")
	wantText(t, address, "127.0.0.1:7000")
	wantHash(address, "first")
	_, other := start("7000")
	wantHash(other, "first")
	wantIn(t, c.zero(1, "", "forward", "hash", "7000:hash").Stderr, "address already in use")
	c.deploy(0, hashing("second"))
	wantHash(address, "second")
	named.interrupt().exits(0)

	closed, address := start("0:7001")
	if answer, _ := ask(address, ""); answer != "" {
		t.Fatalf("a closed port answered %q", answer)
	}
	closed.sees("nothing in the pod accepts connections on TCP port 7001").interrupt().exits(0)
}

func TestWaitsRideOutARestartOfControl(t *testing.T) {
	t.Parallel()
	c := cluster{startCluster(t), t}
	waiting := c.startWaiting("slow")
	c.deploy(0, shellSpec("count", "echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exec sleep 600"))
	following := piped(t, c.Command("logs", "count", "-f")).sees("before\n")

	c.Kill(lab.Control)
	waiting.sees("waiting for control to come back")
	for _, name := range []string{"slow", "count"} {
		c.Eventually(func() error {
			if result := c.CLI("exec", name, "--", "touch", "/tmp/go"); result.Code != 0 {
				return fmt.Errorf("exec: %s", result.Stderr)
			}
			return nil
		})
	}
	wantIn(t, waiting.exits(0), "1 of 1 ready")
	wantText(t, following.sees("after\n").interrupt().exits(0), "before\nafter\n")
}

func TestADrainsWaitRidesOutARestartOfControl(t *testing.T) {
	t.Parallel()
	c := cluster{startCluster(t), t}
	c.deploy(0, shellSpec("stuck", "exec sleep 600"))
	waiting := piped(t, c.Command("node", "drain", "dev", "--wait")).sees("1 pod left")

	supervisor := c.PID(lab.Dev)
	lab.Signal(t, supervisor, syscall.SIGSTOP)
	c.Kill(lab.Control)
	waiting.sees("waiting for control to come back")
	lab.Signal(t, supervisor, syscall.SIGCONT)
	c.Eventually(func() error {
		if result := c.CLI("status"); result.Code != 0 {
			return fmt.Errorf("status: %s", result.Stderr)
		}
		return nil
	})
	c.zero(0, "", "delete", "stuck", "--yes")
	wantIn(t, waiting.exits(0), "The node dev is drained")
}
