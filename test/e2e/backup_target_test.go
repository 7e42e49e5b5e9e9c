package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// oddFiles makes every kind of file that a pod can, and changes its kept root. describeFiles prints all that a backup must keep.
const (
	oddFiles = `cd /data; chmod 750 .; mkdir -p a/empty; echo first >a/note; ln a/note hard; ln -s /etc/passwd out; mkfifo pipe
		mknod gone c 0 0; head -c 300000 /dev/urandom >"$(printf 'odd\377 name')"; chown 1234:77 a/note; chmod 4711 a/note
		touch -d 2001-02-03 a/empty; rm -r /opt /usr/bin/vi; mkdir /opt; touch /opt/new`
	describeFiles = `cd /data; find . ! -name dumped | sort | while read -r f; do stat -c '%N %F %a %u:%g %h %t:%T' "$f"; done
		stat -c %Y a/empty; cat a/note; cat odd* | sha256sum; ls /opt; ls /usr/bin | wc -l`
)

func backedUp(before string) string {
	return fmt.Sprintf(`{"name": "db", "stateful": true, "pod": {
		"volumes": {"data": {"size_mib": 16}, "cache": {"size_mib": 16}, "root": {"size_mib": 16}},
		"containers": [%s]}, "settings": {"backup": {"exclude": ["cache"], "before": {"command": ["sh", "-c", %q]}}}}`,
		shell("c", stay, `"env": {"WORD": {"secret": "word"}}, "root": {"volume": "root"}`,
			`"mounts": [{"volume": "data", "path": "/data"}, {"volume": "cache", "path": "/cache"}]`), before)
}

func awaitProblem(z *lab.Zero, code api.ProblemCode, part string) {
	z.Eventually(func() error {
		problems := lab.Call(z, api.ListProblems, client.At(), api.None{}).Problems
		for _, p := range problems {
			if p.Code == code && strings.Contains(p.Message, part) {
				return nil
			}
		}
		return fmt.Errorf("no %s says %q: %+v", code, part, problems)
	})
}

func TestAClusterComesBackFromADirectory(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}})
	target, keyFile := filepath.Join(c.Host.Dir, "target"), filepath.Join(c.Host.Dir, "recovery.key")
	busybox := lab.Busybox(t)
	busybox.Layers = append(busybox.Layers, image.Layer{"/opt/old": {Text: "old"}})
	c.Push(busybox)
	c.PutSecret("word", []byte("hunter2"))
	c.Apply(backedUp("echo dumped >/data/dumped"))
	inDB(t, c.Zero, oddFiles+"; echo cached >/cache/note")
	files := inDB(t, c.Zero, describeFiles)
	awaitProblem(c.Zero, api.ProblemBackupsOff, "zero backup target set")

	fails(t, c.CLI("backup", "target", "set", target), "control sees no directory")
	fails(t, c.CLI("backup", "target", "set", c.Host.Dir), "is not empty")
	must.Do(t, os.Mkdir(target, 0o700))
	key := strings.TrimSpace(succeeds(t, c, "backup", "target", "set", target))
	must.Do(t, os.WriteFile(keyFile, []byte(key+"\n"), 0o600))
	contains(t, succeeds(t, c, "backup", "run"), "Took the backup")
	first := c.Backups()[0]
	equal(t, "the volumes of a backup", first.Volumes, 2)

	// A command that fails leaves a backup that is not whole, and still has the volume.
	inDB(t, c.Zero, "echo second >/data/a/note")
	c.Apply(backedUp("exit 3"))
	fails(t, c.CLI("backup", "run"), "db.0.data", "settings.backup.before", "exited with 3")
	awaitProblem(c.Zero, api.ProblemBackupFailed, "exited with 3")
	contains(t, succeeds(t, c, "backup", "list"), "whole", "partial")
	c.Apply(backedUp("true"))

	contains(t, succeeds(t, c, "backup", "list", "db.0.data"), "good", "command failed")
	beside := []string{"backup", "restore-volume", "db.0.data", "--as", "beside.0.data"}
	fails(t, c.CLI(beside...), "last good copy is in "+first.ID)
	contains(t, c.CLI(append(beside, "--backup", c.Backups()[1].ID)...).Stderr, "last good copy is in "+first.ID)
	contains(t, succeeds(t, c, "volume", "export", "beside.0.data", "-"), "second")
	succeeds(t, c, "volume", "delete", "beside.0.data", "--confirm", "beside.0.data")
	fails(t, c.CLI("backup", "restore-volume", "db.0.data"), "--confirm db.0.data")
	contains(t, succeeds(t, c, "backup", "restore-volume", "db.0.data", "--backup", first.ID, "--confirm", "db.0.data"), first.ID,
		"kept as the snapshot")
	equal(t, "the files after a restore", inDB(t, c.Zero, describeFiles), files)
	equal(t, "what the command wrote", inDB(t, c.Zero, "cat /data/dumped"), "dumped")

	succeeds(t, c, "backup", "schedule", "--keep-last", "1", "--keep-daily", "0", "--keep-weekly", "0", "--keep-monthly", "0")
	last := c.WholeBackup()
	equal(t, "the prune's error", c.WaitBackupsIdle().Finished[1].Error, "")
	equal(t, "the backups that are kept", len(c.Backups()), 1)
	repository := lab.Call(c.Zero, api.GetBackup, client.At(last.ID), api.None{}).Volumes[0].Repository
	equal(t, "the snapshots that are kept", len(must.Get(os.ReadDir(filepath.Join(target, repository, "snapshots")))), 1)
	equal(t, "what restic alone reads", lab.Run(t, c.Host.Command("restic", "--no-cache", "--repo", filepath.Join(target, repository),
		"dump", "--quiet", "latest", "/data/a/note"), "RESTIC_PASSWORD="+key), "first\n")
	lab.Shell(t, c.Host, fmt.Sprintf(`cd %s; export RESTIC_PASSWORD_FILE=recovery.key RESTIC_REPOSITORY=target/control
		for file in secrets.key zero.backup; do restic dump --no-cache --quiet --path /$file latest /$file >$file; done
		%s backup restore zero.backup --dir alone --key-file secrets.key`, c.Host.Dir, lab.Program(t)))
	for what, text := range map[string]string{"the audit record": succeeds(t, c, "audit"), "control's log": c.Output()} {
		equal(t, "the key is in "+what, strings.Contains(text, key), false)
	}

	// The original runs on, as in a rehearsal.
	again := lab.StartCluster(t, lab.ClusterOptions{
		SkipNodes: 3, Nodes: [][]string{nil}, ControlFlags: []string{"--listen", lab.PrivateAddress + ":7443"},
		BeforeControl: func(z *lab.Zero) {
			restore := []string{"backup", "restore-cluster", target, "--dir", z.Dir, "--recovery-key-file"}
			fails(t, z.CLIWithInput("ZERO-RECOVERY-WRONG", append(restore, "-")...), "the recovery key is not the one of this target")
			result := z.CLI(append(restore, keyFile)...)
			contains(t, result.Stderr, "restores 2 volumes", "start empty: default/db.0.cache")
		},
	})
	equal(t, "the files on another machine", inDB(t, again.Zero, describeFiles), files)
	equal(t, "the secret, and the volume that opted out", inDB(t, again.Zero, "echo $WORD; ls /cache"), "hunter2")
	awaitProblem(again.Zero, api.ProblemBackupsOff, "take-over")
	fails(t, again.CLI("backup", "run"), "only reads")
	fails(t, again.CLI("backup", "target", "set", target), "--take-over")
	succeeds(t, again, "backup", "target", "take-over", "--yes")
	fails(t, c.CLI("backup", "prune"), "another cluster has taken the target over")
	equal(t, "the repository in which the restored cluster goes on",
		lab.Call(again.Zero, api.GetBackup, client.At(again.WholeBackup().ID), api.None{}).Volumes[0].Repository, repository)

	// Its only node goes for good.
	spare := again.Join()
	again.WaitNode(spare, api.NodeReady)
	again.Nodes[0].Kill(lab.Agent)
	again.Eventually(func() error {
		_, err := client.Call(t.Context(), again.Client, api.RemoveNode, client.At("n4"), api.ForgetNode{Confirm: "n4"})
		return err
	})
	succeeds(t, again, "volume", "delete", "db.0.cache", "--confirm", "db.0.cache")
	for _, volume := range []string{"db.0.data", "db.0.root"} {
		contains(t, succeeds(t, again, "backup", "restore-volume", volume, "--confirm", volume), spare.Name)
	}
	equal(t, "the files after the loss of a node", inDB(t, again.Zero, describeFiles), files)

	again.WaitBackupsIdle()
	for _, pack := range must.Get(filepath.Glob(filepath.Join(target, repository, "data/*/*"))) {
		if content := must.Get(os.ReadFile(pack)); len(content) > 300000 {
			content[1000]++
			must.Do(t, os.WriteFile(pack, content, 0o600))
		}
	}
	fails(t, again.CLI("backup", "check"), repository)
	awaitProblem(again.Zero, api.ProblemBackupCheck, repository)
}

// test/interop kills each part at every step.
func TestABackupThatIsCutShortNeverCounts(t *testing.T) {
	z := start(t)
	memory := s3mem.New()
	must.Do(t, memory.CreateBucket("backups"))
	front := lab.NewStorageFront(gofakes3.New(memory).Server())
	front.ListenOn(t, z.Host)
	z.Apply(volumeHolder(48))
	inDB(t, z, "echo first >/data/note")
	location := api.BackupLocation{URL: "s3:http://" + lab.StorageAddress + "/backups/zero", AccessKeyID: "id", SecretAccessKey: "secret"}
	z.SetBackupTarget(location)

	var task api.BackupTask
	begin := func() { task = z.StartBackupTask(api.TaskBackup) }
	volumeData := lab.Step{Method: http.MethodPut, Pattern: "/volumes/.*/data/"}
	front.At(t, volumeData, begin, func() { z.Kill(lab.Agent) })
	contains(t, z.WaitBackupTask(task).Error, "db.0.data", "was cut")
	equal(t, "a backup without its volume is whole", z.Backups()[0].Whole, false)
	fails(t, z.CLI("backup", "restore-volume", "db.0.data", "--confirm", "db.0.data"), "no such backup")

	z.WaitAgent()
	inDB(t, z, "echo second >/data/note; yes | head -c 20000000 >/data/long")
	front.At(t, volumeData, begin, func() {
		equal(t, "the backups while one is under way", len(z.Backups()), 1)
		z.Kill(lab.Control)
	})
	task = z.WaitBackupTask(task)
	equal(t, "a backup through a restart of control", fmt.Sprint(task.Attempts, task.Error), "2")
	fails(t, z.CLI("backup", "restore-volume", "db.0.data", "--as", "small.0.data", "--size-mib", "16"), "do not fit in 16 MiB",
		"with --size-mib 39")
	inDB(t, z, "echo third >/data/note")
	succeeds(t, z, "backup", "restore-volume", "db.0.data", "--confirm", "db.0.data")
	equal(t, "what was restored", inDB(t, z, "cat /data/note"), "second")

	full := filepath.Join(z.Host.Dir, "full")
	lab.Shell(t, z.Host, "mount -t tmpfs -o ro,size=6m,X-mount.mkdir none "+full)
	fails(t, z.CLI("backup", "target", "set", full), "ReadWritePaths=")
	lab.Shell(t, z.Host, "mount -o remount,rw "+full)
	z.SetBackupTarget(api.BackupLocation{URL: full})
	z.WholeBackup()
	inDB(t, z, "head -c 7000000 /dev/urandom >/data/large")
	fails(t, z.CLI("backup", "run"), full+" is full")
	inDB(t, z, "rm /data/large; truncate -s 4G /data/holes")
	fails(t, z.CLI("backup", "run"), "holes")
	contains(t, succeeds(t, z, "backup", "check"), "sound")

	refusedAs[api.BackupStatus](t, api.Conflict)(client.Call(t.Context(), z.Client, api.SetBackupTarget, client.At(),
		api.NewBackupTarget{Location: location}))
}
