package backuprun

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab/sealed"
	"github.com/zero/zero/test/memcontrol"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// withVolumes gives a cluster whose one node runs some units of db, each with a volume, and a task on its empty target.
func withVolumes(t *testing.T, units int, settings *spec.Backup) (*memcontrol.Control, *task) {
	c := memcontrol.New(t, engine.Config{})
	must.Do(t, c.Join("a", nil))
	must.Get(c.BeginSession("a"))
	host := api.Host{Architecture: "amd64", MemoryMiB: 1 << 20, MaxPods: 100}
	must.Do(t, c.Report("a", link.Report{Host: &host, Storage: &link.Storage{RoomMiB: 1000}}))
	must.Get(c.Apply(spec.Spec{
		Name: "db", Stateful: true, Settings: spec.Settings{Replicas: &units, Backup: settings},
		Pod: spec.Pod{
			Containers: []spec.Container{{Name: "db", Image: memcontrol.Image}}, Volumes: map[string]spec.Volume{"data": {SizeMiB: 16}},
		},
	}))
	report := link.Report{Storage: &link.Storage{}}
	for _, v := range state.Volumes.All(c.View()) {
		report.Storage.Volumes = append(report.Storage.Volumes, link.VolumeStatus{VolumeRef: v.VolumeRef, SizeMiB: 16})
		report.Pods = append(report.Pods, link.PodStatus{Pod: c.View().UnitMounting(v).Pod.ID, Phase: link.Running})
	}
	must.Do(t, c.Report("a", report))
	c.Must(func(tx *state.Tx) { backupplan.SetTarget(tx, backupplan.Link{Writer: "writer"}, true) })

	r := New()
	r.Engine, r.opened = c.Engine, must.Get(target.Open(api.BackupLocation{URL: t.TempDir()}, target.NewRecoveryKey()))
	must.Do(t, r.opened.WriteMarker(t.Context(), "cluster", "writer"))
	return c, &task{Runner: r, setup: backupplan.Get(c.View()), target: r.opened}
}

func TestNoNodeOrNamespaceHoldsABackupUpForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, task := withVolumes(t, 4, &spec.Backup{Before: &spec.BackupCommand{Command: []string{"dump"}, TimeoutSeconds: 3600}})
		calls := ""
		task.Call = func(ctx context.Context, _ string, call link.Call, _ io.Writer) (api.Result, error) {
			calls += map[bool]string{true: "command ", false: "copy "}[call.Exec != nil]
			<-ctx.Done()
			return api.Result{}, ctx.Err()
		}
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Hour)
		defer cancel()
		b := &backup{task: task}
		b.addVolumes(ctx)
		if calls != "command copy command copy command copy copy " || len(b.record.Failed) != 4 {
			t.Errorf("the calls are %s, and %v have failed", calls, b.record.Failed)
		}
		if last := b.failures[len(b.failures)-1]; !strings.Contains(last.Error(), "the node a did not send it in 1h0m16s") {
			t.Errorf("the last failure is: %v", last)
		}
	})
}

func TestACheckReadsTheRecordsAgain(t *testing.T) {
	_, task := withVolumes(t, 1, nil)
	must.Do(t, task.target.WriteRecord(t.Context(), &target.Record{ID: "first"}))
	must.Get(task.target.Catalog(t.Context()))
	must.Do(t, os.Truncate(filepath.Join(task.target.URL, "backups/first.json"), 10))
	task.Kind = api.TaskCheck
	if _, err := task.do(t.Context()); err == nil || !strings.Contains(err.Error(), "first.json in the target is damaged") {
		t.Errorf("the check gives: %v", err)
	}
}

// recoverFrom adjusts the cluster to the last of some backups.
func recoverFrom(t *testing.T, c *memcontrol.Control, from *target.Target, records ...*target.Record) (result Recovered) {
	r := &Recovery{Record: records[len(records)-1], target: from, earlier: records}
	must.Do(t, c.Do(func(tx *state.Tx) (err error) {
		restore.FromBackup(tx, tx.Now, 1)
		result, err = r.Adjust(tx, must.Get(auth.OpenVault(auth.NewKey())))
		return err
	}))
	return result
}

func copyIn(id string, c *memcontrol.Control, name string, takenAt time.Time) target.Copy {
	b := &backup{task: &task{BackupTask: api.BackupTask{ID: id}}}
	volume := must.Get(b.describeCopy(c.View(), state.Volumes.Get(c.View(), "default/"+name)))
	volume.TakenAt = takenAt
	return volume
}

func TestAVolumeThatFailedGetsNoDataOfAnEarlierOwner(t *testing.T) {
	c, task := withVolumes(t, 3, nil)
	before, after := c.Now.Add(-time.Hour), c.Now.Add(time.Hour)
	earlier := &target.Record{ID: "earlier", Volumes: []target.Copy{
		copyIn("earlier", c, "db.0.data", before), copyIn("earlier", c, "db.1.data", before), copyIn("earlier", c, "db.2.data", after),
	}}
	c.Must(func(tx *state.Tx) { // the second was made anew for its unit, and the third was adopted
		for _, key := range []string{"default/db.1.data", "default/db.2.data"} {
			tx.UpdateVolume(key, func(v *record.Volume) { v.UnitID = "another" })
		}
	})
	failed := &target.Record{ID: "failed", Failed: []string{"default/db.0.data", "default/db.1.data", "default/db.2.data"}}
	got := recoverFrom(t, c, task.target, earlier, failed)
	if fmt.Sprint(got.Volumes, got.Lost) != "[default/db.0.data default/db.2.data] [default/db.1.data]" {
		t.Errorf("the volumes are %+v", got)
	}
}

func TestAPruneKeepsWhatIsYetToBeRestoredAndWhatWasJustTaken(t *testing.T) {
	c, task := withVolumes(t, 1, nil)
	var records []*target.Record
	for hour, id := range []string{"pending", "after-the-clock-went-back", "expired", "newest"} {
		takenAt := c.Now.Add(time.Duration(hour) * time.Hour)
		records = append(records, &target.Record{ID: id, TakenAt: takenAt, Volumes: []target.Copy{copyIn(id, c, "db.0.data", takenAt)}})
		must.Do(t, task.target.WriteRecord(t.Context(), records[hour]))
	}
	recoverFrom(t, c, task.target, records[0])
	c.Must(func(tx *state.Tx) {
		task.setup = &backupplan.Setup{Policy: api.BackupPolicy{KeepLast: 1}, Newest: records[1].ID, Running: &task.BackupTask}
		backupplan.Setups.Put(tx, "", task.setup)
	})
	go c.Engine.Run(t.Context()) // a prune stores its choice
	must.Do(t, task.prune(t.Context(), must.Get(task.target.Catalog(t.Context()))))
	var kept []string
	for _, record := range must.Get(task.target.Catalog(t.Context())).Records {
		kept = append(kept, record.ID)
	}
	if fmt.Sprint(kept) != "[pending after-the-clock-went-back newest]" {
		t.Errorf("it keeps %s", kept)
	}
}
