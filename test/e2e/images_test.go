package e2e

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// ofImage is shell, with another image.
func ofImage(name, script string, more ...string) string {
	return strings.Replace(shell("c", script, more...), "busybox:lab", name, 1)
}

func TestOrdinaryImagesWork(t *testing.T) {
	t.Parallel()
	for _, ociRuntime := range []string{"runc", "crun"} {
		t.Run(ociRuntime, func(t *testing.T) {
			z := start(t, "--oci-runtime", ociRuntime)
			z.Push(lab.Privileged(t))
			z.Push(lab.Busybox(t).With("data:lab", image.Layer{
				"/srv/data/gone":     {Text: "deleted by the next layer"},
				"/srv/data/sub/file": {Text: "first", Mode: 0o640, UID: 1000, GID: 50},
				"/srv/data/sub/same": {HardLink: "/srv/data/sub/file", Mode: 0o640, UID: 1000, GID: 50},
			}, image.Layer{
				"/data":              {Link: "/srv/data"},
				"/srv/data":          {Mode: fs.ModeDir | fs.ModeSetgid | 0o750, UID: 1000, GID: 50},
				"/srv/data/.wh.gone": {},
				"/srv/data/link":     {Link: "/etc/shadow"},
				"/bare":              {Mode: fs.ModeDir | 0o755},
				"/big/file":          {Text: strings.Repeat("x", 17<<20)},
			}))
			for name, check := range map[string]func(*testing.T, *lab.Zero){
				"signal file": checkSignalFile, "ping": checkPing, "sudo refused": checkSudoIsRefused,
				"sudo allowed": checkSudoIsAllowed, "rename": checkRename,
				"open files": checkOpenFiles, "new volume": checkNewVolume, "imported volume": checkImportedVolume,
				"small volume": checkSmallVolume,
			} {
				t.Run(name, func(t *testing.T) { check(t, z.For(t)) })
			}
		})
	}
}

// succeeded runs a container as a job, and gives its log.
func succeeded(t *testing.T, z *lab.Zero, name, container string) string {
	t.Helper()
	z.Apply(with(workload(name, container), `"kind": "job"`))
	run := z.WaitUnit(name, "to end", func(u api.Unit) bool { return u.State == api.UnitSucceeded || u.State == api.UnitFailed })
	if run.State != api.UnitSucceeded {
		t.Fatal(z.Describe(name))
	}
	return strings.TrimSpace(z.Logs(name, run.Key, ""))
}

func checkSignalFile(t *testing.T, z *lab.Zero) {
	unit := serve(z, "signals", workload("signals", shell("c", stay, `"user": "nobody"`), `"policy": {"ready_when": "probes"}`))[0]
	output(t, z, "signals", unit, "touch /zaroz/signals/ready")
	fails(t, z.Exec("signals", unit.Key, "", "touch", "/zaroz/state.json"), "Read-only")
}

func checkPing(t *testing.T, z *lab.Zero) {
	for i, settings := range []string{`"user": "root"`, `"user": "nobody"`, `"user": "nobody", "allow_setuid": true`} {
		contains(t, succeeded(t, z, fmt.Sprint("ping", i), ofImage("privileged:lab", "/bin/ping -c 1 -w 60 127.0.0.1", settings)),
			"1 received")
	}
}

func checkSudoIsRefused(t *testing.T, z *lab.Zero) {
	const sudoer = `"user": "www-data"`
	z.Apply(workload("script", ofImage("privileged:lab", "sudo -n id", sudoer), `"restart": "never"`))
	contains(t, lastExit(z, "script").Reason, `"allow_setuid": true`)
	unit := serve(z, "closed", workload("closed", ofImage("privileged:lab", stay, sudoer)))[0]
	fails(t, z.Exec("closed", unit.Key, "", "sudo", "-n", "id"), "no new privileges", `"allow_setuid": true`)
	result := z.Exec("closed", unit.Key, "", "/opt/cat", "/etc/sudoers")
	equal(t, "a file capability", result, lab.Result{Stderr: "cat: can't open '/etc/sudoers': Permission denied\n", Code: 1})
}

func checkSudoIsAllowed(t *testing.T, z *lab.Zero) {
	unit := serve(z, "open",
		workload("open", ofImage("privileged:lab", "sudo -n id -u; "+stay, `"user": "www-data", "allow_setuid": true`)))[0]
	equal(t, "the log", z.WaitLog("open", unit.Key, "", "\n"), "0\n")
	equal(t, "users", output(t, z, "open", unit, "id -u; sudo -n id -u"), "33\n0")
	contains(t, output(t, z, "open", unit, "/opt/cat /etc/sudoers"), "NOPASSWD")
	// Its root is still not the host's, and is still confined.
	contains(t, output(t, z, "open", unit, "sudo -n cat /proc/self/status"), "Seccomp:\t2", "CapEff:\t00000000a80425fb")
	output(t, z, "open", unit, `sudo -n awk '{ exit !($1 == 0 && $2 >= 65536) }' /proc/self/uid_map`)
}

func checkRename(t *testing.T, z *lab.Zero) {
	// After EXDEV, mv would copy the files, which gives them new inodes.
	const script = `set -e; before=$(stat -c %i /big/file); mv /big /srv/moved; test "$(stat -c %i /srv/moved/file)" = "$before"
		test ! -e /big; stat -c %s /srv/moved/file`
	equal(t, "size", succeeded(t, z, "rename", ofImage("data:lab", script, `"limits": {"disk_mib": 16}`)), fmt.Sprint(17<<20))
}

func checkOpenFiles(t *testing.T, z *lab.Zero) {
	const limits = "ulimit -Sn; ulimit -Hn; "
	for name, reaper := range map[string]string{"direct": "false", "reaped": "true"} {
		unit := serve(z, name, workload(name, shell("c", limits+"echo end; "+stay, `"limits": {"open_files": 100}, "reaper": `+reaper)))[0]
		equal(t, "the program's limits", z.WaitLog(name, unit.Key, "", "end\n"), "100\n100\nend\n")
		equal(t, "a command's limits", output(t, z, name, unit, limits), "100\n100")
	}
	// The kernel's ceiling is 2147483584.
	z.Apply(workload("greedy", shell("c", "true", `"limits": {"open_files": 2147483647}`), `"restart": "never"`))
	contains(t, fmt.Sprint(lastExit(z, "greedy").Log), "limits.open_files is 2147483647, and this node allows")
}

func checkNewVolume(t *testing.T, z *lab.Zero) {
	z.Apply(with(workload("seeded", ofImage("data:lab", stay, `"user": "1000:50", "mounts": [{"volume": "data", "path": "/data"},
		{"volume": "bare", "path": "/bare"}]`), `"volumes": {"data": {"size_mib": 16}, "bare": {"size_mib": 16}}`), `"stateful": true`))
	unit := z.WaitState("seeded", api.WorkloadReady)[0]
	equal(t, "a new volume", output(t, z, "seeded", unit,
		"cd /data; echo *; stat -c '%u:%g %a' .; stat -c '%u:%g %a %h' sub/file; readlink link; cat sub/same"),
		"link sub\n1000:50 2750\n1000:50 640 2\n/etc/shadow\nfirst")
	equal(t, "one over a bare mount point", output(t, z, "seeded", unit, "stat -c '%u:%g %a' /bare"), "1000:50 755")

	output(t, z, "seeded", unit, "rm -f /data/link; mv /data/sub /data/mine; chmod 700 /data")
	succeeds(t, z, "restart", "seeded", "--wait")
	equal(t, "under the next pod", output(t, z, "seeded", z.WaitState("seeded", api.WorkloadReady)[0], "ls -A /data/; stat -c %A /data/"),
		"mine\ndrwx------")
}

func checkImportedVolume(t *testing.T, z *lab.Zero) {
	if result := importing(z, "imported.0.data", tarOf("mine", "kept"), "--size-mib", "16"); result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	unit := serve(z, "imported", stateful("imported", ofImage("data:lab", stay, mountsData), 16, adopting))[0]
	equal(t, "files", output(t, z, "imported", unit, "ls -A /data/"), "mine")
}

func checkSmallVolume(t *testing.T, z *lab.Zero) {
	container := ofImage("data:lab", stay, `"mounts": [{"volume": "data", "path": "/big"}]`)
	z.Apply(stateful("small", container, 16))
	z.WaitUnit("small", "to say why it cannot start", func(u api.Unit) bool {
		return strings.Contains(u.Reason, "do not fit in 16 MiB: raise its size_mib")
	})
	z.Apply(stateful("small", container, 48))
	unit := z.WaitUnit("small", "to be ready", func(u api.Unit) bool { return u.State == api.UnitReady })
	equal(t, "size", output(t, z, "small", unit, "stat -c %s /big/file"), fmt.Sprint(17<<20))
}
