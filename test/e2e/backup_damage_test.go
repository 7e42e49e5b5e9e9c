package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// withTarget gives a cluster whose db has the volumes of backedUp, and its target's directory and key.
func withTarget(t *testing.T) (c *lab.Cluster, target, key string) {
	t.Parallel()
	c = lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}})
	target = filepath.Join(c.Host.Dir, "target")
	must.Do(t, os.Mkdir(target, 0o700))
	c.Push(lab.Busybox(t))
	c.PutSecret("word", []byte("hunter2"))
	c.Apply(backedUp("true"))
	inDB(t, c.Zero, "head -c 300000 /dev/urandom >/data/file; echo first >/data/note")
	return c, target, c.SetBackupTarget(api.BackupLocation{URL: target})
}

func TestAPruneRemovesOnlyTheDataOfBackupsThatWereDropped(t *testing.T) {
	c, target, key := withTarget(t)
	snapshots := func() int { return len(must.Get(filepath.Glob(target + "/volumes/default/db.0.data-*/snapshots/*"))) }
	first := c.WholeBackup().ID
	c.WaitBackupsIdle()
	record, aside := filepath.Join(target, "backups", first+".json"), filepath.Join(c.Host.Dir, "aside")
	must.Do(t, os.Rename(record, aside))
	contains(t, c.CLI("backup", "run").Stderr, "gone from the target: "+first)
	c.WaitBackupsIdle()
	contains(t, fmt.Sprint(lab.Call(c.Zero, api.ListProblems, client.At(), api.None{})), first+".json is gone")
	equal(t, "the snapshots while a record is away", snapshots(), 2)

	// A cluster that takes a target over knows nothing of that backup.
	succeeds(t, c, "backup", "target", "remove")
	lab.Call(c.Zero, api.SetBackupTarget, client.At(),
		api.NewBackupTarget{Location: api.BackupLocation{URL: target}, RecoveryKey: key, TakeOver: true})
	succeeds(t, c, "backup", "prune")
	equal(t, "the snapshots while an unknown record is away", snapshots(), 2)

	must.Do(t, os.Rename(aside, record))
	fails(t, c.CLI("backup", "prune", "--give-up", first), "is not a backup whose record is damaged")
	must.Do(t, os.Truncate(record, 100))
	contains(t, c.CLI("backup", "list").Stderr, "damaged: "+first)
	fails(t, c.CLI("backup", "prune"), first+".json in the target is damaged")
	succeeds(t, c, "backup", "prune", "--give-up", first)
	equal(t, "the snapshots after one was given up", snapshots(), 1)
	equal(t, "the list's warnings", c.CLI("backup", "list").Stderr, "")
	fails(t, c.CLI("backup", "list", "db"), "db.0.data")
}

func TestABackupAfterDamageCanBeRestored(t *testing.T) {
	c, target, key := withTarget(t)
	c.WholeBackup()
	c.WaitBackupsIdle()
	for _, packs := range []string{"/volumes/default/db.0.data-*/data/*/*", "/control/data/*/*"} {
		for _, pack := range must.Get(filepath.Glob(target + packs)) {
			must.Do(t, os.Remove(pack))
		}
	}
	fails(t, c.CLI("backup", "check"), "control/data/", "is missing", "fresh repository")

	// A path that is too long fails one volume, and not the next.
	inDB(t, c.Zero, `cd /data; n=$(printf %0250d 0); mkdir $n; for i in $(seq 19); do mkdir up; mv $n up; mv up $n; done`)
	fails(t, c.CLI("backup", "run"), "db.0.data", "file name too long")
	partial := c.Backups()[1]
	equal(t, "the volumes that it has, and that failed", fmt.Sprint(partial.Volumes, partial.Failed), "1 1")
	contains(t, c.CLI("backup", "show", partial.ID).Stderr, "file name too long")
	inDB(t, c.Zero, `cd /data; n=$(printf %0250d 0); while [ -d $n ]; do mv $n up; mv up/* . || true; rmdir up; done
		truncate -s 40M holes`)

	good := c.WholeBackup().ID
	c.Apply(backedUp("echo no room >&2; false"))
	fails(t, c.CLI("backup", "run"), "no room")
	equal(t, "the prune's error", c.WaitBackupsIdle().Finished[2].Error, "")
	newest := c.Backups()[3].ID
	again := lab.StartCluster(t, lab.ClusterOptions{
		SkipNodes: 3, Nodes: [][]string{nil}, ControlFlags: []string{"--listen", lab.PrivateAddress + ":7443"},
		BeforeControl: func(z *lab.Zero) {
			saved := must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(key + "\r\n"))
			restore := strings.Fields("backup restore-cluster " + target + " --recovery-key-file - --dir " + z.Dir)
			fails(t, z.CLIWithInput("\uFEFF"+key, restore...), "last good copy is in "+good)
			contains(t, z.CLIWithInput(saved, append(restore, "--backup", newest)...).Stderr, "restores 2 volumes",
				"last good copy is in "+good)
		},
	})
	equal(t, "the restored files", inDB(t, again.Zero, "cd /data; echo $(cat note; stat -c %s file holes)"), "first 300000 41943040")
}
