package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// bare has no shell and runs as no root. Its program, which is PID 1, reaps no orphan.
const bare = `{"name": "bare", "stateful": true, "pod": {"volumes": {"data": {"size_mib": 32}}, "containers": [{
	"name": "app", "image": "bare:lab", "user": "1234", "limits": {"memory_mib": 32, "processes": 32},
	"env": {"PLAIN": "text", "TOKEN": {"secret": "token"}}, "mounts": [{"volume": "data", "path": "/data"}]}],
	"listens": [{"name": "http", "port": 8080}]}}`

func TestDebug(t *testing.T) {
	t.Parallel()
	for _, ociRuntime := range []string{"runc", "crun"} {
		t.Run(ociRuntime, func(t *testing.T) {
			z := start(t, "--oci-runtime", ociRuntime)
			z.Push(image.Image{Name: "bare:lab", Config: image.Config{Entrypoint: []string{"/actor"}, Env: []string{"TOKEN=of the image"}},
				Layers: []image.Layer{{
					"/actor":       {From: lab.Path(t, ".build/actor"), Mode: 0o755},
					"/data/seeded": {Text: "in the volume\n", Mode: 0o600, UID: 1234},
					"/private":     {Text: "in the image\n", Mode: 0o600, UID: 1234},
				}}})
			z.PutSecret("token", []byte("hunter2"))
			unit := serve(z, "bare", bare)[0]
			before := z.Resources()
			for _, check := range []struct {
				name string
				run  func(*testing.T, *lab.Zero)
			}{
				{"view", checkDebuggersView}, {"streams", checkDebuggersStreams}, {"limits", checkDebuggersLimits},
				{"dropped connection", checkDebuggerLosingItsCaller}, {"killed agent", checkDebuggerLosingItsAgent},
			} {
				t.Run(check.name, func(t *testing.T) {
					z := z.For(t)
					check.run(t, z)
					waitNoDebugger(z, before)
					equal(t, "the processes that the target sees, zombies too", len(processesInView(z)), 1)
				})
			}
			after := z.WaitState("bare", api.WorkloadReady)[0]
			equal(t, "the pod", after.Pod, unit.Pod)
			equal(t, "its restarts", after.Containers[0].Restarts, 0)
			equal(t, "its kills for memory", after.Containers[0].OOMKills, 0)

			session := startDebugger(t, z, "bare", "busybox:lab")
			_, _, _ = z.Act(t.Context(), unit, "GET", "/crash", "") // it does not answer
			contains(t, session.waitFailure(), "container app has ended")
			z.WaitUnit("bare", "to restart", func(u api.Unit) bool { return u.State == api.UnitReady && u.Containers[0].Restarts == 1 })
			session = startDebugger(t, z, "bare", "busybox:lab")
			z.Delete("bare")
			contains(t, session.waitFailure(), "container app has ended")
			waitNoDebugger(z, before)

			t.Run("untrusted target", func(t *testing.T) { checkTargetGainsNothing(t, z.For(t)) })
		})
	}
}

// debugScript runs a script beside bare's container, with busybox:lab as the tools.
func debugScript(z *lab.Zero, script string) lab.Result {
	return z.CLI("debug", "bare", "--image", "busybox:lab", "--", "sh", "-c", script)
}

func checkDebuggersView(t *testing.T, z *lab.Zero) {
	contains(t, z.CLI("exec", "bare", "--", "sh").Stderr, "zero debug")

	// The node's own tools, of which every Debian has these.
	result := z.CLIWithInput(`set -e
		cat /target/private /target/data/seeded /target.env
		echo "PID 1 is $(tr -d '\0' </proc/1/cmdline), with $(grep -z ^TOKEN /proc/1/environ | tr -d '\0')"
		exec 3<>/dev/tcp/127.0.0.1/8080; printf 'GET / HTTP/1.0\r\n\r\n' >&3; head -n 1 <&3
		echo written >/target/data/new; echo own >/tmp/file
		echo "inherited: ${TOKEN-nothing} ${PLAIN-nothing}"; echo "of the node:" $(ls -A /root /usr/local /etc/shadow 2>/dev/null) end
		exit 7`, "debug", "bare")
	equal(t, "the exit code, after "+result.Stderr, result.Code, 7)
	contains(t, result.Stdout, "in the image\nin the volume\n", "\nPLAIN=text\nTOKEN=hunter2\n", "PID 1 is /actor, with TOKEN=hunter2",
		"200 OK", "inherited: nothing nothing", "of the node: /root: end")
	equal(t, "a second debugger's view", debugScript(z, "cat /target/data/new; ls /tmp").Stdout, "written\n")
	contains(t, z.CLI("audit").Stdout, "unitDebug", "a shell beside app, with the node's tools", "sh beside app, with busybox:lab (sha256:")
}

func checkDebuggersStreams(t *testing.T, z *lab.Zero) {
	equal(t, "the streams", debugScript(z, "sleep 1000 & setsid sleep 1000 & echo out; echo err >&2; exit 3"),
		lab.Result{Stdout: "out\n", Stderr: "err\n", Code: 3})
	input := strings.Repeat("0123456789abcde\n", 1<<16)
	if result := z.CLIWithInput(input, "debug", "bare", "--image", "busybox:lab", "-i", "--", "cat"); result.Stdout != input {
		t.Errorf("cat gave %d bytes of %d: %s", len(result.Stdout), len(input), result.Stderr)
	}
	equal(t, "the terminal", z.CLI("debug", "bare", "--image", "busybox:lab", "-t", "--", "stty", "size"), lab.Result{Stdout: "24 80\r\n"})
	missing := z.CLI("debug", "bare", "--image", "busybox:lab", "--", "no-such-tool")
	equal(t, "the exit code of a missing tool", missing.Code, 127)
	contains(t, missing.Stderr, "no-such-tool")
}

// Each script takes more than the target may.
func checkDebuggersLimits(t *testing.T, z *lab.Zero) {
	greedy := debugScript(z, "exec dd if=/dev/zero of=/dev/null bs=600M count=1")
	equal(t, "the exit code", greedy.Code, 137)
	contains(t, greedy.Stderr, "the debugger ran out of memory")
	forking := debugScript(z, "for i in $(seq 600); do /bin/sleep 1000 & done")
	equal(t, "the errors", forking.Stderr, "sh: can't fork: Resource temporarily unavailable\n")
}

func checkDebuggerLosingItsCaller(t *testing.T, z *lab.Zero) {
	var sessions []*debugSession
	for range 4 {
		sessions = append(sessions, startDebugger(t, z, "bare", "busybox:lab"))
	}
	contains(t, debugScript(z, "true").Stderr, "4 debuggers already")
	usage := lab.Call(z, api.GetNodeUsage, client.At(z.Units("bare")[0].Node), api.None{}).Pods[0].Containers
	equal(t, "the containers that are counted", len(usage), 5)
	if used := usage[4]; !strings.HasPrefix(used.Name, "debug-") || used.Processes < 3 || used.MemoryLimitBytes != 512<<20 {
		t.Errorf("a debugger uses %+v", used)
	}
	for _, session := range sessions {
		must.Do(t, session.cmd.Process.Kill())
	}
}

func checkDebuggerLosingItsAgent(t *testing.T, z *lab.Zero) {
	session := startDebugger(t, z, "bare", "busybox:lab")
	z.Kill(lab.Agent)
	contains(t, session.waitFailure(), "the connection to the node was cut")
	z.Eventually(func() error {
		if result := debugScript(z, "true"); result.Code != 0 {
			return fmt.Errorf("no new debugger starts: %s", result.Stderr)
		}
		return nil
	})
}

// The target is root here, as the debugger is. iputils' ping tries to drop its capabilities.
func checkTargetGainsNothing(t *testing.T, z *lab.Zero) {
	z.Push(lab.Privileged(t))
	unit := serve(z, "root", workload("root", shell("c", stay)))[0]
	contains(t, z.CLI("exec", "root", "--", "bash").Stderr, "zero debug")
	session := startDebugger(t, z, "root", "privileged:lab", "su nobody -s /bin/sh -c 'echo became nobody'",
		"grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status", "cmp /proc/self/uid_map /proc/1/uid_map && echo same users",
		"/usr/bin/ping 127.0.0.1 &")
	session.sees("bytes from 127.0.0.1")
	// Those of a container, with SYS_PTRACE and without SETUID, SETGID and SETPCAP.
	contains(t, session.Output(), "su: can't set groups", "same users", "CapEff:\t00000000a80c043b\nCapBnd:\t00000000a80c043b\n",
		"NoNewPrivs:\t1\nSeccomp:\t2\n")
	seen := output(t, z, "root", unit, `for p in $(grep -l -e -debug- /proc/[0-9]*/cgroup | cut -d/ -f3); do
		echo sees $(cat /proc/$p/comm)
		for path in root/ cwd/ fd/0 environ mem; do if (: </proc/$p/$path) 2>/dev/null; then echo opens $path of $p; fi; done
	done`)
	contains(t, seen, "sees init", "sees ping", "sees sleep")
	if strings.Contains(seen, "opens") {
		t.Errorf("the target reaches into the debugger:\n%s", seen)
	}
}

// debugSession is a zero debug that goes on running.
type debugSession struct {
	*lab.Daemon
	t   *testing.T
	cmd *exec.Cmd
}

// startDebugger runs some lines, and returns once the debugger has children that would outlive their parent.
func startDebugger(t *testing.T, z *lab.Zero, workload, tools string, lines ...string) *debugSession {
	script := strings.Join(append(lines, "setsid sleep 1000 & sleep 1000 & echo debugging; wait"), "\n")
	cmd := z.Command("debug", workload, "--image", tools, "--", "sh", "-c", script)
	session := &debugSession{lab.StartDaemon(t, cmd, filepath.Join(t.TempDir(), "log")), t, cmd}
	session.sees("debugging")
	return session
}

func (s *debugSession) sees(text string) {
	s.Await(func() error {
		if !strings.Contains(s.Output(), text) {
			return fmt.Errorf("the debugger has not printed %q", text)
		}
		return nil
	})
}

// waitFailure gives the output of a session that must end as a failure.
func (s *debugSession) waitFailure() string {
	s.t.Helper()
	equal(s.t, "the exit code of zero debug", s.Wait(), 1)
	return s.Output()
}

func waitNoDebugger(z *lab.Zero, before lab.Resources) {
	z.WaitClean(before, "snapshot", "cgroup", "loop", "mount") // a restarted target has new ones
	z.Eventually(func() error {
		left := z.Resources()
		for _, pattern := range []string{"/run/zero/*/pods/*", "/run/zero/*/containerd/*/zero/*", z.Dir + "/node/layers/*"} {
			left = append(left, must.Get(filepath.Glob(z.Host.Path(pattern)))...)
		}
		left = slices.DeleteFunc(left, func(line string) bool { return !strings.Contains(line, "-debug-") })
		left = append(left, must.Get(filepath.Glob(z.Host.Path("/run/zero/*/containerd/exec/*")))...)
		if len(left) > 0 {
			return fmt.Errorf("left behind: %q", left)
		}
		return nil
	})
}

// processesInView lists those in the PID namespace of the one container that runs.
func processesInView(z *lab.Zero) []string {
	return must.Get(filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*", z.PodProcesses()[0].PID)))
}

func TestDebugPullsItsToolsFromARegistry(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	registry := lab.StartRegistry(t, host)
	z := lab.Start(t, lab.Options{Host: host, Env: []string{"SSL_CERT_FILE=" + lab.RegistryCA(t)}})
	z.Push(lab.Busybox(t))
	tools := lab.Busybox(t).With("team/tools:1", image.Layer{"/version": {Text: "1\n"}, "/target": {Link: "/etc"}})
	tools.Config.User, tools.Config.Env = "nobody", []string{"TOOLS=set"}
	name, _ := registry.Push(tools)
	z.PutSecret("login", registry.PullSecret())
	serve(z, "app", workload("app", shell("first", stay)+","+shell("second", "echo second >/mark;"+stay)))
	contains(t, z.CLI("debug", "app", "--image", name, "--", "true").Stderr, "denied access")
	equal(t, "the result", z.CLI("debug", "app", "-c", "second", "--image", name, "--pull-secret", "login", "--",
		"sh", "-c", "until [ -s /target/mark ]; do sleep 0.1; done; cat /version /target/mark; id -u; echo $TOOLS"),
		lab.Result{Stdout: "1\nsecond\n0\nset\n"})
}
