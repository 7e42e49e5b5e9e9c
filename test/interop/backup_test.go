//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func runInDB(t *testing.T, z *lab.Zero, command ...string) string {
	t.Helper()
	z.WaitState("db", api.WorkloadReady)
	result := z.Exec("db", "0", "", command...)
	if result.Code != 0 {
		z.Fatalf("%q: %+v", command, result)
	}
	return strings.TrimSpace(result.Stdout)
}

const (
	countRows = "select count(*) from pgbench_history"
	// countTotals is 1 while pgbench's books balance.
	countTotals = `select count(distinct total) from (select sum(abalance) total from pgbench_accounts union all
		select sum(tbalance) from pgbench_tellers union all select sum(bbalance) from pgbench_branches union all
		select sum(delta) from pgbench_history) books`
)

// The first cluster has Debian's restic, and the second conda-forge's.
func TestPostgresUnderLoadComesBackOnOtherMachines(t *testing.T) {
	t.Parallel()
	g, c := startGarage(t), lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}})
	g.front.ListenOn(t, c.Host)
	c.Push(lab.Postgres(t))
	c.Apply(fmt.Sprintf(`{"name": "db", "stateful": true, "settings": {"backup": {"before": {"command": ["psql", "-c", "checkpoint"]}}},
		"pod": {"volumes": {"data": {"size_mib": 256}}, "containers": [{"name": "db", "image": "postgres:lab",
		"args": ["-c", "shared_buffers=16MB"], "readiness": {"exec": {"command": ["pg_isready"]}},
		"mounts": [{"volume": "data", "path": %q}]}]}}`, lab.PostgresData))
	runInDB(t, c.Zero, "pgbench", "--initialize", "--quiet")
	number := func(z *lab.Zero, query string) int {
		return must.Get(strconv.Atoi(runInDB(t, z, "psql", "-Atc", query)))
	}

	wrong := garageLocation
	wrong.SecretAccessKey = strings.Repeat("4", 64)
	_, err := client.Call(t.Context(), c.Client, api.SetBackupTarget, client.At(), api.NewBackupTarget{Location: wrong})
	if err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("with a wrong secret: %v", err)
	}
	key := strings.TrimSpace(lab.Run(t, c.Command("backup", "target", "set", garageLocation.URL), garageVariables...))

	lab.StartDaemon(t, c.Command("exec", "db", "--", "pgbench", "--no-vacuum", "--client", "2", "--rate", "200", "--time", "600"),
		filepath.Join(c.Host.Dir, "pgbench.log"))
	var before int
	c.Eventually(func() error {
		before = number(c.Zero, countRows)
		if before < 200 {
			return fmt.Errorf("pgbench has written %d rows", before)
		}
		return nil
	})
	lab.Run(t, c.Command("backup", "run"))
	if after := number(c.Zero, countRows); after == before {
		t.Fatalf("pgbench wrote nothing during the backup")
	}
	c.WaitBackupsIdle()
	volume := lab.Call(c.Zero, api.GetBackup, client.At(c.Backups()[0].ID), api.None{}).Volumes[0]
	must.Do(t, c.Nodes[0].Host.Halt(), c.Host.Halt(), os.RemoveAll(c.Dir), os.RemoveAll(c.Nodes[0].Dir))

	newer := "PATH=" + lab.Path(t, ".build/interop/bin") + ":" + os.Getenv("PATH")
	again := lab.StartCluster(t, lab.ClusterOptions{
		SkipNodes: 5, Nodes: [][]string{nil}, ControlFlags: []string{"--listen", lab.PrivateAddress + ":7443"}, Env: []string{newer},
		BeforeControl: func(z *lab.Zero) {
			g.front.ListenOn(t, z.Host)
			lab.Run(t, z.Command("backup", "restore-cluster", garageLocation.URL, "--dir", z.Dir),
				append(garageVariables, newer, "ZERO_RECOVERY_KEY="+key)...)
		},
	})
	rows := number(again.Zero, countRows)
	if totals := number(again.Zero, countTotals); rows < before || totals != 1 {
		t.Errorf("the restored database has %d rows of the %d that were committed, and %d different totals", rows, before, totals)
	}
	runInDB(t, again.Zero, "pg_amcheck", "--install-missing", "--heapallindexed", "postgres")

	files := filepath.Join(g.host.Dir, "files")
	lab.Run(t, g.host.Command("restic", "--no-cache", "--repo", garageLocation.URL+"/"+volume.Repository, "restore", volume.Snapshot,
		"--target", files), append(garageVariables, "AWS_DEFAULT_REGION=garage", "RESTIC_PASSWORD="+key)...)
	lab.Shell(t, g.host, fmt.Sprintf("chown -R 65534 %s; chmod 700 %[1]s/data; rm %[1]s/data/postmaster.pid", files))
	onHost := lab.PostgresOnHost(t, g.host)
	alone := lab.StartDaemon(t, onHost("env", "PGDATA="+files+"/data", "sh", "-c", lab.PostgresScript), filepath.Join(g.host.Dir, "pg.log"))
	alone.Await(func() error { return onHost("pg_isready", "--host", "127.0.0.1").Run() })
	if read := strings.TrimSpace(lab.Run(t, onHost("psql", "--host", "127.0.0.1", "-Atc", countRows))); read != strconv.Itoa(rows) {
		t.Errorf("what restic alone restored has %s rows, and the cluster %d", read, rows)
	}

	for _, verb := range []string{"target take-over --yes", "run", "prune", "check"} {
		lab.Run(t, again.Command(strings.Fields("backup "+verb)...))
	}
}

// victim is a Zero with a volume, whose backups are cut short.
type victim struct {
	*lab.Zero
	t      *testing.T
	garage *garage
	// contents has, by a backup's id, what the volume held.
	contents map[string]string
}

func newVictim(t *testing.T) *victim {
	t.Parallel()
	v := &victim{Zero: lab.Start(t, lab.Options{}), t: t, garage: startGarage(t), contents: map[string]string{}}
	v.garage.front.ListenOn(t, v.Host)
	v.Push(lab.Busybox(t))
	v.Apply(`{"name": "db", "stateful": true, "pod": {"volumes": {"data": {"size_mib": 16}}, "containers": [{"name": "c",
		"image": "busybox:lab", "command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"],
		"mounts": [{"volume": "data", "path": "/data"}]}]}}`)
	v.SetBackupTarget(garageLocation)
	lab.Run(t, v.Command("backup", "schedule", "--keep-last", "1", "--keep-daily", "0", "--keep-weekly", "0", "--keep-monthly", "0"))
	v.WaitBackupTask(v.begin())
	return v
}

func (v *victim) content() string { return runInDB(v.t, v.Zero, "sha256sum", "/data/file") }

func (v *victim) write() string {
	runInDB(v.t, v.Zero, "sh", "-c", "head -c 200000 /dev/urandom >/data/file")
	return v.content()
}

func (v *victim) begin() api.BackupTask {
	content := v.write()
	task := v.StartBackupTask(api.TaskBackup)
	v.contents[task.ID] = content
	return task
}

func (v *victim) beginRestore(backup string) api.Operation {
	return lab.Call(v.Zero, api.RestoreVolumeBackup, lab.At("db.0.data"), api.BackupRestore{Backup: backup, Confirm: "db.0.data"})
}

// checkNothingLost requires a whole backup, and that each one restores what the volume held.
func (v *victim) checkNothingLost(after string) {
	v.t.Helper()
	v.WaitBackupsIdle()
	v.write()
	whole := 0
	for _, backup := range v.Backups() {
		if !backup.Whole {
			continue
		}
		whole++
		if failure := v.WaitOperation("db.0.data", v.beginRestore(backup.ID)).Error; failure != "" || v.content() != v.contents[backup.ID] {
			v.Fatalf("after %s, the backup %s does not restore what it was of: %s", after, backup.ID, failure)
		}
	}
	if whole == 0 {
		v.Fatalf("after %s, there is no whole backup", after)
	}
}

func TestKillingAnyPartAtAnyStepOfABackupLosesNothing(t *testing.T) {
	t.Parallel()
	put := func(pattern string, served bool) lab.Step {
		return lab.Step{Method: http.MethodPut, Pattern: pattern, Served: served}
	}
	remove := func(pattern string) lab.Step {
		return lab.Step{Method: http.MethodDelete, Pattern: pattern, Served: true}
	}
	ofNode := []lab.Step{
		{Method: http.MethodGet, Pattern: "/volumes/.*/keys/"}, put("/volumes/.*/data/", false), put("/volumes/.*/index/", false),
		put("/volumes/.*/snapshots/", true),
	}
	ofControl := []lab.Step{put("/control/data/", false), put("/backups/2", false), put("/backups/2", true)}
	ofPrune := []lab.Step{remove("/backups/2"), remove("/volumes/.*/snapshots/"), remove("/volumes/.*/index/"), remove("/volumes/.*/data/")}
	all := append(append(ofNode[:len(ofNode):len(ofNode)], ofControl...), ofPrune...)

	for _, part := range []struct {
		name  string
		steps []lab.Step
		kill  func(*victim)
		// cause is in the error of whatever fails.
		cause string
	}{
		{"the agent", ofNode, func(v *victim) { v.Kill(lab.Agent) }, "the connection to the node"},
		{"control", all, func(v *victim) { v.Kill(lab.Control) }, "control restarted"},
		{"the target", all, func(v *victim) { v.garage.kill() }, "cannot be reached"},
	} {
		t.Run(part.name, func(t *testing.T) {
			v := newVictim(t)
			mend := func() {
				if part.name == "the target" {
					v.garage.start()
				}
				v.WaitAgent()
			}
			for _, step := range part.steps {
				after := fmt.Sprintf("killing %s at %+v", part.name, step)
				var task api.BackupTask
				v.garage.front.At(t, step, func() { task = v.begin() }, func() { part.kill(v) })
				failures := ""
				for _, finished := range v.WaitBackupsIdle().Finished {
					if !finished.StartedAt.Before(task.StartedAt) {
						failures += finished.Error
					}
				}
				// The next control process finishes the work.
				if part.name == "control" && failures != "" || part.name != "control" && !strings.Contains(failures, part.cause) {
					t.Errorf("after %s, the failures are %q", after, failures)
				}
				mend()
				v.checkNothingLost(after)
			}

			task := v.begin()
			v.WaitBackupsIdle()
			live := v.write()
			var restore api.Operation
			v.garage.front.At(t, lab.Step{Method: http.MethodGet, Pattern: "/volumes/.*/data/"},
				func() { restore = v.beginRestore(task.ID) }, func() { part.kill(v) })
			failure := v.WaitOperation("db.0.data", restore).Error
			mend()
			if !strings.Contains(failure, part.cause) || v.content() != live {
				t.Errorf("a restore that was cut short has changed the volume, or says %q", failure)
			}
			v.checkNothingLost("a restore was cut short")
			lab.Run(t, v.Command("backup", "check"))
		})
	}
}

func TestAFullBucketLosesNothing(t *testing.T) {
	v := newVictim(t)
	v.WaitBackupsIdle()
	v.garage.admin("bucket", "set-quotas", "backups", "--max-size", "100KB")
	if failure := v.WaitBackupTask(v.begin()).Error; !strings.Contains(failure, "quota") {
		t.Errorf("the backup says %q", failure)
	}
	v.checkNothingLost("the bucket filled")
	v.garage.admin("bucket", "set-quotas", "backups", "--max-size", "none")
	v.WholeBackup()
}
