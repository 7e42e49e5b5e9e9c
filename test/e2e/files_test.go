package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestEachReactionToAChangeOfFiles(t *testing.T) {
	z := start(t)
	const show = "cat /conf/a /conf/sub/b /etc/single"
	for action, want := range map[string]struct {
		samePod bool
		log     string
	}{
		"restart": {false, "up: a3 b3 a3\n"},
		"signal":  {true, "up: a1 b1 a1\nHUP: a2 b2 a2\nHUP: a3 b3 a3\n"},
		"none":    {true, "up: a1 b1 a1\n"},
	} {
		t.Run(action, func(t *testing.T) {
			z := z.For(t)
			version := func(n int) api.Unit {
				return serve(z, action, workload(action,
					shell("app", fmt.Sprintf(`trap 'echo HUP: $(%s)' HUP; echo up: $(%[1]s); %s`, show, stay), `"user": "www-data"`,
						`"mounts": [{"files": "conf", "path": "/conf"}, {"files": "conf", "file": "a", "path": "/etc/single"}]`),
					fmt.Sprintf(`"files": {"conf": {"a": {"text": "a%d "}, "sub/b": {"text": "b%[1]d ", "mode": "0400"}}}`, n),
					fmt.Sprintf(`"on_config_change": {"action": %q}`, action)))[0]
			}
			first := version(1)
			z.WaitLog(action, first.Key, "", "up: a1") // it may be ready before its script has come that far
			version(2)
			if action == "signal" {
				z.WaitLog(action, first.Key, "", "HUP: a2")
			}
			last := version(3)
			equal(t, "revision", last.Revision, 3)
			equal(t, "same pod", last.Pod == first.Pod, want.samePod)
			equal(t, "files", output(t, z, action, last, show+"; ! touch /conf/a && ! touch /etc/single"), "a3 b3 a3")
			equal(t, "log", z.WaitLog(action, last.Key, "", want.log), want.log)
		})
	}
}

// recordingRunc keeps a copy of the short-lived file in which the shim describes an exec.
const recordingRunc = `#!/bin/sh
for word; do [ "$last" = --process ] && cat "$word" >>"$0.execs"; last=$word; done
exec runc "$@"
`

func TestSecretsReachThePodAndNoDisk(t *testing.T) {
	t.Parallel()
	z, runtime := startWithRuntime(t, recordingRunc)
	value := rand.Text()
	z.PutSecret("word", []byte(value))
	spec := workload("app", shell("app", stay, `"user": "www-data", "env": {"WORD": {"secret": "word"}}`,
		`"mounts": [{"files": "keys", "path": "/keys"}], "readiness": {"exec": {"command": ["sh", "-c", "echo $WORD; `+
			`test -n \"$WORD\""]}}`),
		`"files": {"keys": {"word": {"secret": "word"}}}`)
	said := z.CLIWithInput(spec, "apply", "--yes", "--wait", "-")
	equal(t, "apply", said.Code, 0)
	unit := z.Units("app")[0]
	equal(t, "in the pod", output(t, z, "app", unit,
		`echo $WORD; cat /keys/word; echo; stat -Lc '%a %U' /keys/word; tr '\0' '\n' </proc/1/environ | grep WORD`),
		fmt.Sprintf("%s\n%[1]s\n400 www-data\nWORD=%[1]s", value))

	z.PutSecret("word", []byte("rotated"))
	contains(t, z.CLI("secret", "list").Stdout, "app")
	equal(t, "the pinned version", output(t, z, "app", unit, "cat /keys/word"), value)

	told := said.Stdout + said.Stderr + z.Output()
	for _, verb := range []string{"get app", "status app", "units app", "revisions app 1", "logs app", "secret list"} {
		result := z.CLI(append(strings.Fields(verb), "--json")...)
		equal(t, verb, result.Code, 0)
		told += result.Stdout
	}
	execs, _ := os.ReadFile(runtime + ".execs")
	contains(t, string(execs), "--helper")
	told += string(execs)
	holds := func(data []byte) bool {
		return bytes.Contains(data, []byte(value)) || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(value))[:32]))
	}
	if holds([]byte(told)) {
		t.Errorf("the secret is in an answer, a log or the description of an exec:\n%s", told)
	}
	// /run can be swapped out, so it counts as a disk, but for its ramfs mounts.
	unswappable := 0
	for _, root := range []string{z.Dir, z.Host.Path("/run/")} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == "rootfs" {
				return filepath.SkipDir // the pod's own view
			}
			var filesystem unix.Statfs_t
			if err != nil || !entry.Type().IsRegular() || unix.Statfs(path, &filesystem) != nil {
				return nil
			}
			if data, _ := os.ReadFile(path); holds(data) && filesystem.Type == unix.RAMFS_MAGIC {
				unswappable++
			} else if holds(data) {
				t.Errorf("the secret is in %s", path)
			}
			return nil
		})
	}
	equal(t, "copies in unswappable memory, which show that the search works", unswappable, 2)
}

func TestADaemonSeesItsNode(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	allowed := filepath.Join(host.Dir, "allowed")
	for _, err := range []error{os.Mkdir(allowed, 0o755), os.WriteFile(allowed+"/note", []byte("hello"), 0o644),
		os.Symlink("/etc", allowed+"/out")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	z := lab.Start(t, lab.Options{Host: host, Flags: []string{"--allow-host-path", allowed}})
	z.Push(lab.Busybox(t))
	daemon := func(name, path string) string {
		return with(workload(name, shell("c", "echo shipped; "+stay, `"env": {"NODE": {"node": "name"}}`,
			fmt.Sprintf(`"mounts": [{"host_path": %q, "path": "/host"}, {"node_logs": true, "path": "/logs"}]`, path))), `"kind": "daemon"`)
	}
	unit := serve(z, "shipper", daemon("shipper", allowed))[0]
	z.WaitLog("shipper", unit.Key, "", "shipped")
	contains(t, output(t, z, "shipper", unit, "echo $NODE $(cat /host/note); cat /logs/default_shipper_*/c/*.log; ! touch /host/new"),
		"dev hello", "stdout F shipped")

	z.Apply(daemon("sneak", allowed+"/out"))
	contains(t, z.WaitState("sneak", api.WorkloadStalled)[0].Reason, "--allow-host-path")
	z.Delete("shipper")
	if _, err := os.Stat(allowed + "/note"); err != nil {
		t.Errorf("clean-up went through a mount: %v", err)
	}
}
