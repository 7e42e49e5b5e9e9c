package main

import (
	"archive/tar"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const backedUpFileBytes = 1 << 20

// backups gives Zero and restic the same random files, and each round an empty target on the same disk.
// Zero's time is that of the whole backup, with its snapshot and control's store. Neither side has the files in the page cache.
func backups(t *trial) {
	z, files := t.side.(*zeroSide).zero, t.file("files")
	t.must(os.Mkdir(files, 0o755))
	for i := range t.DataMiB {
		content := make([]byte, backedUpFileBytes)
		_, _ = rand.Read(content) // it never fails
		t.must(os.WriteFile(files+"/"+strconv.Itoa(i), content, 0o644))
	}
	archive, feed := io.Pipe()
	go func() {
		out := tar.NewWriter(feed)
		if err := out.AddFS(os.DirFS(files)); err != nil {
			feed.CloseWithError(err)
		}
		feed.CloseWithError(out.Close())
	}()
	sizeMiB := 64 + t.DataMiB*5/4
	if failure := z.WaitOperation("held.0.data", z.Import("held.0.data", archive, "size_mib", strconv.Itoa(sizeMiB))).Error; failure != "" {
		t.Fatalf("%s", failure)
	}
	z.Push(lab.Busybox(t))
	z.Apply(fmt.Sprintf(`{"name": "held", "stateful": true, "settings": {"adopt_volumes": true}, "pod": {
		"volumes": {"data": {"size_mib": %d}}, "containers": [{"name": "c", "image": "busybox:lab", "user": "0",
		"command": ["sleep", "100000"], "mounts": [{"volume": "data", "path": "/data"}]}]}}`, sizeMiB))
	z.WaitState("held", api.WorkloadReady)
	for round := range t.rounds {
		target, own := t.file(fmt.Sprint("target-", round)), t.file(fmt.Sprint("restic-", round))
		t.must(os.Mkdir(target, 0o700))
		z.SetBackupTarget(api.BackupLocation{URL: target})
		t.rest()
		first := z.WholeBackup()
		took := float64(first.FinishedAt.Sub(first.StartedAt).Milliseconds())
		z.WaitBackupsIdle()

		restic := "RESTIC_PASSWORD=bench restic --quiet --cache-dir " + own + "/cache --repo " + own + "/repository "
		t.shell(restic + "init; sync; for file in " + files + "/*; do dd if=$file iflag=nocache count=0 status=none; done")
		t.rest()
		alone := milliseconds(func() { t.shell(restic + "backup " + files) })
		t.record("backup", took)
		t.record("backup-restic", alone)
		t.record("backup-cost", took/alone)

		change := fmt.Sprintf("for i in $(seq 0 100 %d); do head -c %d /dev/urandom >/data/$i; done", t.DataMiB-1, backedUpFileBytes)
		if result := z.Exec("held", "0", "", "sh", "-ec", change); result.Code != 0 {
			t.Fatalf("%+v", result)
		}
		t.record("backup-second", float64(z.WholeBackup().StoredBytes)/float64(first.StoredBytes))
		z.WaitBackupsIdle()
		t.must(os.RemoveAll(target))
		t.must(os.RemoveAll(own))
	}
}
