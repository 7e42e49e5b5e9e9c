package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const (
	adopting   = `"settings": {"adopt_volumes": true}`
	mountsData = `"mounts": [{"volume": "data", "path": "/data"}]`
)

// stateful is a spec whose pod has the volume data. More holds further members of its top level.
func stateful(name, containers string, sizeMiB int, more ...string) string {
	return with(workload(name, containers, fmt.Sprintf(`"volumes": {"data": {"size_mib": %d}}`, sizeMiB)),
		append(more, `"stateful": true`)...)
}

// volumeHolder is the workload db, which only holds its volume at /data.
func volumeHolder(sizeMiB int, more ...string) string {
	return stateful("db", shell("c", stay, mountsData, `"user": "www-data"`), sizeMiB, more...)
}

// inDB runs a script in the unit 0 of db, once that is ready.
func inDB(t *testing.T, z *lab.Zero, script string) string {
	t.Helper()
	return output(t, z, "db", z.WaitState("db", api.WorkloadReady)[0], script)
}

func fails(t *testing.T, result lab.Result, parts ...string) {
	t.Helper()
	if result.Code == 0 {
		t.Errorf("want a refusal with %q, and got %+v", parts, result)
	}
	contains(t, result.Stderr, parts...)
}

// tarOf is an archive of files that belong to www-data, from pairs of names and contents.
func tarOf(pairs ...string) string {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for pair := range slices.Chunk(pairs, 2) {
		_ = out.WriteHeader(&tar.Header{Name: pair[0], Mode: 0o644, Uid: lab.WWWDataID, Size: int64(len(pair[1]))})
		_, _ = out.Write([]byte(pair[1]))
	}
	_ = out.Close()
	return archive.String()
}

func importing(z *lab.Zero, volume, archive string, flags ...string) lab.Result {
	return z.CLIWithInput(archive, append([]string{"volume", "import", volume, "-", "--confirm", volume}, flags...)...)
}

// volumeFiles lists what the node keeps for its volumes.
func volumeFiles(z *lab.Zero, pattern string) []string {
	found, _ := filepath.Glob(z.Dir + "/node/volumes/" + pattern)
	return found
}

func TestVolumesOutliveAllButTheirDeletion(t *testing.T) {
	z := start(t, "--oci-runtime", "runc")
	proveAlive(z, "warm")
	clean := z.Resources()
	units := serve(z, "db", volumeHolder(16, `"settings": {"replicas": 2}`))
	equal(t, "a new volume", inDB(t, z, "ls -A /data; stat -c %u:%g /data"), "33:33")
	for _, unit := range units {
		output(t, z, "db", unit, "umask 077; echo unit "+unit.Key+" >/data/file; sync /data/file /data")
	}
	const look = "cat /data/file; stat -c '%u:%g %a %z' /data/file"
	zeroth, first, hostIDs := inDB(t, z, look), output(t, z, "db", units[1], look), inDB(t, z, "cat /proc/self/uid_map")
	contains(t, first, "unit 1\n33:33 600")

	succeeds(t, z, "restart", "db", "--wait")
	if inDB(t, z, "cat /proc/self/uid_map") == hostIDs {
		t.Errorf("the new pod has the same host IDs: %s", hostIDs)
	}
	equal(t, "owner and time of change under other host IDs", inDB(t, z, look), zeroth)

	succeeds(t, z, "scale", "db", "1", "--wait")
	equal(t, "state after scaling down", z.Volume("db.1.data").State, api.VolumeUnused)
	succeeds(t, z, "scale", "db", "2", "--wait")
	equal(t, "unit after scaling up", z.Units("db")[1].ID, units[1].ID)
	equal(t, "data after scaling up", output(t, z, "db", units[1], look), first)

	fails(t, z.Exec("db", "0", "", "dd", "if=/dev/zero", "of=/data/big", "bs=1M", "count=20"), "No space left")
	output(t, z, "db", units[1], "echo fine >/data/other")
	z.Apply(volumeHolder(48))
	inDB(t, z, "dd if=/dev/zero of=/data/big bs=1M count=20")
	fails(t, z.CLIWithInput(volumeHolder(32), "plan", "-"), "size_mib", "at least 48")
	succeeds(t, z, "rollback", "db", "--wait")
	equal(t, "size after a rollback", z.Workload("db").Spec.Pod.Volumes["data"].SizeMiB, 48)
	equal(t, "data after a rollback", inDB(t, z, look+"; stat -c %s /data/big"), zeroth+"\n20971520")
	fails(t, z.CLI("volume", "delete", "db.0.data", "--confirm", "db.0.data"), "the unit 0 of db has the volume")

	z.Delete("db")
	z.WaitClean(clean)
	contains(t, succeeds(t, z, "volume", "list"), "db.0.data  orphaned", "48.0 MiB", "adopt_volumes")
	fails(t, z.CLIWithInput(volumeHolder(48), "apply", "-", "--yes"), "settings.adopt_volumes", "db.0.data to db.1.data")
	fails(t, z.CLI("volume", "delete", "db.1.data"), "--confirm db.1.data")
	fails(t, z.CLI("volume", "delete", "db.1.data", "--confirm", "db.0.data"), "must be the volume's name")
	succeeds(t, z, "volume", "delete", "db.1.data", "--confirm", "db.1.data")
	equal(t, "directories on the node", len(volumeFiles(z, "*")), 1)
	contains(t, succeeds(t, z, "volume", "history", "db.1.data"), "create", "grow", "delete")

	before := serve(z, "db", volumeHolder(48, adopting))[0]
	z.Reboot()
	z.WaitUnit("db", "to have a new pod", func(u api.Unit) bool { return u.Pod != before.Pod && u.State == api.UnitReady })
	equal(t, "data after adoption and a reboot", inDB(t, z, look), zeroth)
}

func TestRestoresAndImportsKeepWhatTheyReplace(t *testing.T) {
	z := start(t)
	z.Apply(volumeHolder(16))
	inDB(t, z, "echo one >/data/file")
	contains(t, succeeds(t, z, "volume", "snapshot", "db.0.data", "one"), "took the snapshot one")
	fails(t, z.CLI("volume", "snapshot", "db.0.data", "one"), "already")
	z.Apply(volumeHolder(32))
	inDB(t, z, "echo two >/data/file")

	_, err := client.Call(t.Context(), z.Client, api.RestoreVolume, lab.At("db.0.data"), api.Restore{Snapshot: "one"})
	contains(t, fmt.Sprint(err), "confirm: must be the volume's name")
	contains(t, succeeds(t, z, "volume", "restore", "db.0.data", "one", "--confirm", "db.0.data"), "kept as the snapshot before-restore-4")
	equal(t, "restored, at the present size", inDB(t, z, "cat /data/file; dd if=/dev/zero of=/data/big bs=1M count=20; rm /data/big"),
		"one")

	replaced := filepath.Join(z.Host.Dir, "replaced.tar")
	succeeds(t, z, "volume", "export", "db.0.data", replaced, "--snapshot", "before-restore-4")
	text, err := exec.Command("tar", "-xOf", replaced, "./file").CombinedOutput()
	equal(t, "what was replaced", fmt.Sprint(string(text), err), "two\n<nil>")
	live := succeeds(t, z, "volume", "export", "db.0.data", "-")

	pod := z.Units("db")[0].Pod
	for archive, why := range map[string]string{
		tarOf("../escaped", "x", "more", strings.Repeat("x", 8<<20)): "leads out of the volume",
		tarOf("big", strings.Repeat("x", 33<<20)):                    "do not fit in 32 MiB",
		live[:len(live)-1024]:                                        "cut short",
		"":                                                           "not a tar archive",
	} {
		fails(t, importing(z, "db.0.data", archive), why)
	}
	equal(t, "pod after refused imports", z.Units("db")[0].Pod, pod)
	contains(t, succeeds(t, z, "volume", "import", "db.0.data", replaced, "--confirm", "db.0.data"), "kept as the snapshot before-import-")
	equal(t, "imported", inDB(t, z, "cat /data/file; touch /data/new"), "two")
	succeeds(t, z, "volume", "delete", "db.0.data", "--snapshot", "one", "--confirm", "db.0.data")
	fails(t, z.CLI("volume", "delete", "db.0.data", "--snapshot", "", "--confirm", "db.0.data"), "--snapshot is empty")
	equal(t, "files on the node", len(volumeFiles(z, "*/*")), 4)
	contains(t, succeeds(t, z, "volume", "list", "db.0.data"), "in_use", "before-restore-4", "admin")
	contains(t, succeeds(t, z, "volume", "history", "db.0.data"), "restored from one", "failed", "cut short", "admin")

	succeeds(t, z, "namespace", "create", "other")
	fails(t, importing(z, "copy.0.data", live, "-n", "other"), "--size-mib")
	equal(t, "import under a new name", importing(z, "copy.0.data", live, "-n", "other", "--size-mib", "16").Code, 0)
	fails(t, z.CLI("namespace", "delete", "other"), "holds volumes")
	unit := serve(z, "other/copy", stateful("copy", shell("c", stay, mountsData), 16, adopting, `"namespace": "other"`))[0]
	equal(t, "the copy", output(t, z, "other/copy", unit, "cat /data/file; stat -c %u /data"), "one\n33")
}

func TestTheRunsOfAStatefulJobTakeTurnsAtOneVolume(t *testing.T) {
	z := start(t)
	z.Apply(stateful("backup", shell("c", "echo began >>/data/log; echo ended >>/data/log; cat /data/log", mountsData), 16,
		`"kind": "cron_job"`, `"settings": {"schedule": "0 0 29 2 *", "concurrency": "allow"}`))
	for range 3 {
		lab.Call(z, api.StartRun, lab.At("backup"), api.NewRun{})
	}
	for _, run := range z.WaitState("backup", api.WorkloadScheduled) {
		equal(t, run.Key, run.State, api.UnitSucceeded)
	}
	equal(t, "log", z.Logs("backup", "run-3", ""), strings.Repeat("began\nended\n", 3))
	equal(t, "state", z.Volume("backup.0.data").State, api.VolumeUnused)
}

func TestAKeyedUnitKeepsItsVolumeAndNoOtherInheritsIt(t *testing.T) {
	z := start(t)
	z.Apply(volumeHolder(16, `"settings": {"replicas": 0}`))
	succeeds(t, z, "unit", "start", "db", "0", "--wait")
	read := func() string {
		return output(t, z, "db", api.Unit{Key: "0"}, "echo again >>/data/file; wc -l </data/file")
	}
	equal(t, "lines", read(), "1")
	z.Snapshot("db.0.data", "one")
	equal(t, "lines", read(), "2")
	succeeds(t, z, "unit", "stop", "db", "0", "--wait")
	z.Eventually(func() error {
		if held := strings.Join(z.Resources(), "\n"); strings.Contains(held, z.Volume("db.0.data").ID) {
			return fmt.Errorf("a stopped unit's volume is attached:\n%s", held)
		}
		return nil
	})
	succeeds(t, z, "volume", "restore", "db.0.data", "one", "--confirm", "db.0.data")
	equal(t, "state after a restore", z.Units("db")[0].State, api.UnitStopped)
	succeeds(t, z, "unit", "start", "db", "0", "--wait")
	equal(t, "lines after a restore", read(), "2")

	succeeds(t, z, "unit", "delete", "db", "0", "--yes", "--wait")
	equal(t, "state", z.Volume("db.0.data").State, api.VolumeOrphaned)
	fails(t, z.CLI("unit", "start", "db", "0"), "--adopt-volumes")
	z.Scale("db", 1)
	contains(t, z.WaitState("db", api.WorkloadStalled)[0].Reason, "an earlier unit", "zero unit start db 0 --adopt-volumes")
	succeeds(t, z, "unit", "start", "db", "0", "--adopt-volumes", "--wait")
	equal(t, "lines after adoption", read(), "3")
	contains(t, succeeds(t, z, "volume", "history", "db.0.data"), "adopted")
}

func TestAVolumeThatHasVanishedIsNotMadeAnew(t *testing.T) {
	z := start(t)
	z.Apply(volumeHolder(16))
	inDB(t, z, "echo precious >/data/file")
	z.Stop()
	dir, aside := volumeFiles(z, "*")[0], filepath.Join(z.Host.Dir, "aside")
	equal(t, "moving it away", os.Rename(dir, aside), nil)
	z.Start()
	z.WaitUnit("db", "to say that its volume is lost", func(u api.Unit) bool {
		return strings.Contains(u.Reason, "zero volume import db.0.data")
	})
	equal(t, "state", z.Volume("db.0.data").State, api.VolumeLost)
	equal(t, "moving it back", os.Rename(aside, dir), nil)
	z.Kill(lab.Agent)
	equal(t, "data", inDB(t, z, "cat /data/file"), "precious")
}

// The steps themselves are each cut short in volumes/disk. This shows that a real agent and control take the work up again.
func TestOperationsSurviveTheAgentAndControl(t *testing.T) {
	z := start(t)
	proveAlive(z, "warm")
	clean := z.Resources()
	// killAt kills a part as soon as the node has a file that only work under way has, or else when the work is over.
	killAt := func(part lab.Part, pattern string, work func()) {
		pid, over, killed := z.PID(part), make(chan struct{}), make(chan struct{})
		go func() {
			defer close(killed)
			defer syscall.Kill(pid, syscall.SIGKILL) //nolint:errcheck // nothing else ends it
			for len(volumeFiles(z, pattern)) == 0 {
				select {
				case <-over:
					return
				default:
				}
			}
		}()
		defer func() {
			close(over)
			<-killed
			proveAlive(z, fmt.Sprint("after-", pid))
		}()
		work()
	}
	killAt(lab.Agent, "*/*.partial", func() { serve(z, "db", volumeHolder(64)) })
	sum := inDB(t, z, "head -c 20000000 /dev/urandom >/data/file; md5sum /data/file")
	killAt(lab.Agent, "*/*.partial", func() { z.Snapshot("db.0.data", "first") })
	killAt(lab.Agent, "*/.volume.json.new", func() { serve(z, "db", volumeHolder(96)) })
	equal(t, "grown", inDB(t, z, "md5sum /data/file; fallocate -l 60M /data/room; rm /data/room; echo changed >/data/file"), sum)
	for _, part := range []lab.Part{lab.Agent, lab.Control} {
		killAt(part, "*/*.partial", func() { succeeds(t, z, "volume", "restore", "db.0.data", "first", "--confirm", "db.0.data") })
		equal(t, "restored without "+string(part), inDB(t, z, "md5sum /data/file; echo changed >/data/file"), sum)
	}
	for _, part := range []lab.Part{lab.Agent, lab.Control} {
		want := "changed"
		killAt(part, "*/*.partial", func() {
			if importing(z, "db.0.data", tarOf("file", "changed", "new", strings.Repeat("x", 20<<20))).Code == 0 {
				want += "\nnew"
			}
		})
		if accepted := z.Volume("db.0.data").Operation; accepted != nil { // the kill may have cut off only the answer
			z.WaitOperation("db.0.data", *accepted)
		}
		contains(t, inDB(t, z, "echo $(cat /data/file); ls /data | grep new || true"), want)
	}
	z.Eventually(func() error {
		if files, snapshots := volumeFiles(z, "*/*"), z.Volume("db.0.data").Snapshots; len(files) != len(snapshots)+2 {
			return fmt.Errorf("the node has %v for the snapshots %+v", files, snapshots)
		}
		return nil
	})
	z.Delete("db")
	killAt(lab.Agent, "*.deleted", func() { succeeds(t, z, "volume", "delete", "db.0.data", "--confirm", "db.0.data") })
	equal(t, "left on the node", len(volumeFiles(z, "*")), 0)
	z.WaitClean(clean)
}
