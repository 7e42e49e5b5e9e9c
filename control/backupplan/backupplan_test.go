package backupplan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/problems"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

type cluster struct {
	*memcontrol.Control
	t *testing.T
}

func withTarget(t *testing.T) cluster {
	c := cluster{memcontrol.New(t, engine.Config{}), t}
	c.Must(func(tx *state.Tx) { backupplan.SetTarget(tx, backupplan.Link{URL: "/target"}, true) })
	return c
}

// runFor ends each task as it starts, backups with a failure, and lists the kinds that started.
func (c cluster) runFor(period time.Duration, failure string) (kinds string) {
	for range period / time.Minute {
		c.Advance(time.Minute)
		for backupplan.Get(c.View()).Running != nil {
			task := backupplan.Get(c.View()).Running
			kinds += string(task.Kind[0])
			c.Must(func(tx *state.Tx) {
				outcome := backupplan.Outcome{}
				if task.Kind == api.TaskBackup && failure != "" {
					outcome.Error = failure
				} else if task.Kind == api.TaskBackup {
					outcome.RecordedAt = tx.Now
				}
				backupplan.Finish(tx, task.ID, outcome)
			})
		}
	}
	return kinds
}

func (c cluster) wantProblems(want string) {
	c.t.Helper()
	c.Advance(time.Second)
	var codes []string
	for _, p := range problems.List(c.View()) {
		if strings.HasPrefix(string(p.Code), "backup") {
			codes = append(codes, string(p.Code))
		}
	}
	if got := strings.Join(codes, " "); got != want {
		c.t.Errorf("the problems are %q, want %q", got, want)
	}
}

const day = 24 * time.Hour

func TestBackupsAreDailyAndRetriedAndLateOnesAreProblems(t *testing.T) {
	c := withTarget(t)
	if week := c.runFor(7*day, ""); strings.Replace(week, "c", "", 1) != strings.Repeat("bp", 7) || !strings.Contains(week, "c") {
		t.Errorf("the tasks of a week are %s", week)
	}
	c.wantProblems("")
	c.Advance(backupplan.Status(c.View()).NextAt.Sub(c.Now) - time.Hour)
	c.Restart()
	if failing := strings.ReplaceAll(c.runFor(20*time.Hour, "it is full"), "c", ""); failing != "bbbb" {
		t.Errorf("the tasks of a day of failures are %s", failing)
	}
	c.wantProblems("backup_failed backup_overdue")
	c.runFor(day, "")
	c.wantProblems("")
}

func TestARestoredStoreTakesNoBackups(t *testing.T) {
	c := withTarget(t)
	c.Must(func(tx *state.Tx) { tx.UpdateCluster(func(c *record.Cluster) { c.Restore.Epoch++ }) })
	c.Restart()
	if tasks := c.runFor(2*day, ""); tasks != "" {
		t.Errorf("its tasks are %s", tasks)
	}
	c.wantProblems("backups_off")
}

func TestATaskThatKeepsBeingCutShortFails(t *testing.T) {
	c := withTarget(t)
	c.Must(func(tx *state.Tx) {
		task, attempts := must.Get(backupplan.Start(tx, api.TaskBackup, "admin")), 0
		for backupplan.Attempt(tx, task.ID) {
			attempts++
		}
		if attempts != 3 {
			t.Errorf("it had %d attempts", attempts)
		}
	})
	c.wantProblems("backup_failed")
}

func TestAUnitsVolumesGoTogetherAndANodeWithoutResticIsNamed(t *testing.T) {
	c := withTarget(t)
	must.Do(t, c.Join("a", nil))
	must.Get(c.BeginSession("a"))
	host := api.Host{Architecture: "amd64", MemoryMiB: 1 << 20, MaxPods: 100, LacksRestic: true}
	must.Do(t, c.Report("a", link.Report{Host: &host, Storage: &link.Storage{RoomMiB: 1000}}))
	volume := spec.Volume{SizeMiB: 16}
	must.Get(c.Apply(spec.Spec{
		Name: "db", Stateful: true, Settings: spec.Settings{Replicas: new(2), Backup: &spec.Backup{Exclude: []string{"cache"}}},
		Pod: spec.Pod{
			Containers: []spec.Container{{Name: "db", Image: memcontrol.Image}},
			Volumes:    map[string]spec.Volume{"data": volume, "log": volume, "cache": volume},
		},
	}))
	var made link.Storage
	for _, v := range state.Volumes.All(c.View()) {
		made.Volumes = append(made.Volumes, link.VolumeStatus{VolumeRef: v.VolumeRef, SizeMiB: 16})
	}
	must.Do(t, c.Report("a", link.Report{Storage: &made}))
	groups := ""
	for _, group := range backupplan.Groups(c.View()) {
		for _, v := range group {
			groups += v.Name + " "
		}
		groups += "| "
	}
	if groups != "db.0.data db.0.log | db.1.data db.1.log | " {
		t.Errorf("the groups are %s", groups)
	}
	c.wantProblems("backup_node_unfit")
	must.Do(t, c.Do(backupplan.RemoveTarget))
	c.wantProblems("backups_off")
}

// daily gives a backup of the volumes a and b for each day from Monday 1 January 2024, but for those that fail on it.
func daily(days int, failing func(day int) []string) (records []*target.Record) {
	for i := range days {
		r := &target.Record{TakenAt: time.Date(2024, 1, 1+i, 3, 0, 0, 0, time.UTC)}
		for _, name := range []string{"a", "b"} {
			if slices.Contains(failing(i), name) {
				r.Failed = append(r.Failed, "n/"+name)
			} else {
				r.Volumes = append(r.Volumes, target.Copy{VolumeBackup: api.VolumeBackup{Namespace: "n", Name: name}})
			}
		}
		records = append(records, r)
	}
	return records
}

func TestRetention(t *testing.T) {
	for _, c := range []struct {
		name    string
		policy  api.BackupPolicy
		failing func(day int) []string
		want    string
	}{
		{"by period", api.BackupPolicy{KeepLast: 1, KeepDaily: 2, KeepWeekly: 3, KeepMonthly: 3}, func(int) []string { return nil },
			"[01-31 02-29 03-17 03-24 03-29 03-30]"},
		{"volumes that fail for long", api.BackupPolicy{KeepLast: 2}, func(day int) []string { return []string{"a", "b"}[:min(day/10, 2)] },
			"[01-09 01-10 01-20 03-29 03-30]"},
	} {
		// It must come to the same whether it prunes each day or once.
		all, pruned := daily(90, c.failing), []*target.Record{}
		prune := func(records []*target.Record) []*target.Record {
			expired := backupplan.Expired(records, c.policy, nil)
			return slices.DeleteFunc(records, func(r *target.Record) bool { return slices.Contains(expired, r) })
		}
		for _, r := range all {
			pruned = prune(append(pruned, r))
		}
		for _, kept := range [][]*target.Record{pruned, prune(all)} {
			var dates []string
			for _, r := range kept {
				dates = append(dates, r.TakenAt.Format("01-02"))
			}
			if fmt.Sprint(dates) != c.want {
				t.Errorf("%s: it keeps %s, want %s", c.name, dates, c.want)
			}
		}
	}
}

func TestAVolumeWhoseCommandAlwaysFailedKeepsItsLastCopy(t *testing.T) {
	records := daily(4, func(day int) []string { return []string{"a"}[:day/2] })
	records[0].Failed, records[1].Failed = []string{"n/a"}, []string{"n/a"}
	expired := backupplan.Expired(records, api.BackupPolicy{KeepLast: 1}, nil)
	if !slices.Equal(expired, []*target.Record{records[0], records[2]}) {
		t.Errorf("%d backups expire; the one with the last copy does: %v", len(expired), slices.Contains(expired, records[1]))
	}
}
