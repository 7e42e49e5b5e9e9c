package problems_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/problems"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/memcontrol"
)

func TestAStallLastsThroughARestartAndEndsWhenReady(t *testing.T) {
	w := newWorld(t)
	w.apply("web", spec.Spec{Settings: spec.Settings{Rollout: &spec.Rollout{StallSeconds: 300}}})
	w.say("web", unready)
	w.wantAlerts(290 * time.Second)
	w.wantProblems()
	w.wantAlerts(time.Minute, "started rollout_stalled 1")
	since := problems.List(w.View())[0].Since

	w.restart("a", "b")
	w.wantAlerts(200 * time.Second)
	w.wantIn(w.wantProblems("rollout_stalled web"), "is not ready after 300 s", "`zero status web`")
	w.wantAlerts(time.Hour)
	if now := problems.List(w.View())[0].Since; !now.Equal(since) {
		t.Fatalf("its start has moved from %v to %v", since, now)
	}
	w.say("web", ready)
	w.wantProblems()
	w.wantAlerts(time.Minute, "ended rollout_stalled 1")
}

func TestARolloutThatAFailedMigrationHoldsIsStalled(t *testing.T) {
	w := newWorld(t)
	migration := spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(0)}}
	w.apply("web", spec.Spec{})
	w.say("web", ready)
	w.apply("migrate", migration)
	w.apply("web", spec.Spec{Settings: spec.Settings{After: []string{"migrate"}}}, "next")
	w.wantProblems()
	w.say("migrate", failed)
	w.wantIn(w.wantProblems("run_failed migrate", "rollout_stalled web"), "`zero rollback web`")
	if told := fmt.Sprint(w.wantAlerts(time.Minute, "started run_failed 1", "started rollout_stalled 1")); strings.Contains(told,
		"hunter2") {
		t.Fatalf("a pod's output is in %s", told)
	}
	w.apply("migrate", migration, "mended")
	w.restart("a", "b")
	w.wantAlerts(time.Hour)
	w.say("migrate", succeeded)
	w.wantProblems()
}

func TestACrashLoopIsOneProblemThoughItsPodIsReadyInBetween(t *testing.T) {
	w := newWorld(t)
	w.apply("web", spec.Spec{})
	for restarts := 2; restarts < 12; restarts++ {
		c := api.Container{Name: "main", Restarts: restarts, StartedAt: w.Now, NextTry: w.Now.Add(time.Minute),
			LastExit: &api.Exit{Code: 3, At: w.Now, Reason: "exited with code 3", Log: []string{"hunter2"}}}
		w.say("web", link.PodStatus{Phase: link.Running, Stuck: true, LastOutput: "hunter2", Containers: []api.Container{c}})
		w.wantIn(w.wantProblems("crash_loop web"), "container main keeps exiting: it exited with code 3; `zero logs web` says why\n")
		w.Advance(time.Minute)
		c.StartedAt, c.NextTry = w.Now, time.Time{}
		w.say("web", link.PodStatus{Phase: link.Running, Ready: true, Containers: []api.Container{c}})
		w.restart("a", "b")
		w.Advance(45 * time.Second)
		w.wantProblems("crash_loop web")
	}
	if told := fmt.Sprint(w.wantAlerts(0, "started crash_loop 1")); strings.Contains(told, "hunter2") {
		t.Fatalf("a pod's output is in %s", told)
	}
	w.wantAlerts(time.Minute, "ended crash_loop 1")
}

func TestAKillForMemoryOutlivesItsPodForAnHourOrUntilANewRevision(t *testing.T) {
	w := newWorld(t)
	kill := func(eventType unit.EventType, data unit.EventData) {
		data.Container = "main"
		w.say("web", link.PodStatus{Phase: link.Stopped, Lifecycle: link.LifecycleStatus{
			Events: []link.Event{{Number: 1, Type: eventType, Data: data}},
		}})
		w.Advance(5 * time.Second)
		w.say("web", ready)
	}
	w.apply("web", spec.Spec{})
	kill(unit.EventOOMKilled, unit.EventData{})
	w.restart("a", "b")
	w.wantAlerts(59*time.Minute, "started out_of_memory 1")
	w.wantIn(w.wantProblems("out_of_memory web"), "container main", "limits.memory_mib")
	w.wantAlerts(2*time.Minute, "ended out_of_memory 1")

	kill(unit.EventExited, unit.EventData{OOM: true})
	w.wantProblems("out_of_memory web")
	w.apply("web", spec.Spec{}, "leaner")
	w.wantProblems()
}

func TestRunsThatFailOrAreMissed(t *testing.T) {
	w := newWorld(t)
	toNextHour := func() { w.Advance(w.Now.Truncate(time.Hour).Add(time.Hour).Sub(w.Now)) }
	w.apply("dump", spec.Spec{Kind: spec.CronJob,
		Settings: spec.Settings{Schedule: "0 * * * *", Retries: new(0), Concurrency: spec.Forbid}})
	cancel := func() {
		w.Must(func(tx *state.Tx) { must.Do(t, reconcile.CancelRun(tx, w.newestUnit("dump"), "admin")) })
		w.say("dump", link.PodStatus{Phase: link.Stopped})
	}
	toNextHour()
	cancel()
	w.wantProblems()

	toNextHour()
	w.say("dump", failed)
	w.wantIn(w.wantProblems("run_failed dump"), "the run at-20270327-1400 failed: container main exited with code 3;", "`zero run dump`")
	toNextHour()
	cancel()
	toNextHour()
	w.say("dump", ready)
	w.wantProblems("run_failed dump")

	toNextHour()
	w.wantIn(w.wantProblems("run_failed dump", "run_missed dump"), "the run of 2027-03-27T17:00:00Z was missed", "still under way")
	w.say("dump", succeeded)
	w.wantProblems("run_missed dump")
	toNextHour()
	w.say("dump", succeeded)
	w.wantProblems()
	w.wantAlerts(time.Minute, "started run_failed 1", "started run_missed 1", "ended run_failed 1", "ended run_missed 1")

	// One run that is late is not missed. Of two, the first is.
	for hours, want := range [][]string{nil, {"run_missed dump"}} {
		w.Now = w.Now.Add(time.Duration(hours+1) * time.Hour)
		w.restart("a", "b")
		w.wantProblems(want...)
		w.say("dump", succeeded)
		w.wantProblems()
	}
}

func TestARunThatIsReplacedHasFailedUnlessAPersonDidIt(t *testing.T) {
	w := newWorld(t)
	stopReplaced := func() {
		units := w.View().UnitsOf(w.workload("dump"))
		must.Do(t, w.Report("a", link.Report{Pods: []link.PodStatus{{Pod: units[len(units)-2].Pod.ID, Phase: link.Stopped}}}))
	}
	w.apply("dump", spec.Spec{Kind: spec.CronJob, Settings: spec.Settings{Schedule: "0 * * * *", Concurrency: spec.Replace}})
	w.Advance(time.Hour)
	w.Must(func(tx *state.Tx) { must.Get(commands.StartRun(tx, w.workload("dump"), spec.Override{})) })
	stopReplaced()
	w.wantProblems()
	w.Advance(time.Hour)
	stopReplaced()
	w.wantIn(w.wantProblems("run_failed dump"), "settings.concurrency is replace")
}

func TestAFailedRunIsToldThoughTheNextSucceedsAtOnce(t *testing.T) {
	w := newWorld(t)
	w.apply("job", spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(0), KeepRuns: 1}})
	w.say("job", failed)
	w.apply("job", spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(0), KeepRuns: 1}}, "mended")
	w.say("job", succeeded)
	w.wantProblems()
	w.wantAlerts(time.Minute, "started run_failed 1", "ended run_failed 1")
}

func TestARunWithOtherArgumentsDoesNotMakeUpForAFailedOrMissedOne(t *testing.T) {
	w := newWorld(t)
	run := func(status link.PodStatus, args ...string) {
		w.Must(func(tx *state.Tx) { must.Get(commands.StartRun(tx, w.workload("dump"), spec.Override{Args: args})) })
		w.say("dump", status)
	}
	w.apply("dump", spec.Spec{Kind: spec.CronJob,
		Settings: spec.Settings{Schedule: "0 * * * *", Retries: new(0), Concurrency: spec.Forbid}})
	run(failed, "--hepl")
	w.wantProblems("run_failed dump")
	run(succeeded, "--help")
	w.wantProblems()

	w.Advance(time.Hour)
	w.say("dump", ready)
	w.Advance(time.Hour)
	w.say("dump", failed)
	w.wantProblems("run_failed dump", "run_missed dump")
	run(succeeded, "--help")
	w.wantIn(w.wantProblems("run_failed dump", "run_missed dump"), "the run at-")
	w.wantIn(status.Workload(w.View(), w.workload("dump")).Reason, "unit at-")
	run(succeeded)
	w.wantProblems()
}

func TestASharedVolumeFillsThoughItsOwnerIsSuspended(t *testing.T) {
	w := newWorld(t)
	w.apply("web", spec.Spec{Pod: spec.Pod{Volumes: map[string]spec.Volume{"uploads": {SizeMiB: 100, Shared: true}}}})
	w.say("web", ready)
	must.Get(w.Apply(spec.Spec{Name: "worker", Pod: spec.Pod{Containers: []spec.Container{
		{Name: "main", Image: memcontrol.Image, Mounts: []spec.Mount{{Workload: "web", Volume: "uploads", Path: "/uploads"}}},
	}}}))
	w.say("worker", ready)
	suspend := func(name string) {
		w.Must(func(tx *state.Tx) { must.Do(t, commands.SuspendWorkload(tx, w.workload(name), nil)) })
		w.say(name, link.PodStatus{Phase: link.Stopped})
	}
	volume := link.VolumeStatus{VolumeRef: state.Volumes.Get(w.View(), "default/web.uploads").VolumeRef, SizeMiB: 100, UsedMiB: 95}
	must.Do(t, w.Report("a", link.Report{Storage: &link.Storage{Volumes: []link.VolumeStatus{volume}}}))
	suspend("web")
	w.wantProblems("volume_filling web.uploads")
	suspend("worker")
	w.wantProblems()
}

func TestVolumesDisksAndTheMesh(t *testing.T) {
	w := newWorld(t)
	w.apply("db", spec.Spec{Stateful: true, Pod: spec.Pod{Volumes: map[string]spec.Volume{"data": {SizeMiB: 100}}}})
	w.say("db", ready)
	volume := link.VolumeStatus{VolumeRef: state.Volumes.Get(w.View(), "default/db.0.data").VolumeRef, SizeMiB: 100}
	for _, step := range []struct {
		usedMiB int
		want    []string
	}{{89, nil}, {90, []string{"volume_filling db.0.data"}}, {85, []string{"volume_filling db.0.data"}}, {84, nil}} {
		volume.UsedMiB = step.usedMiB
		must.Do(t, w.Report("a", link.Report{Storage: &link.Storage{Volumes: []link.VolumeStatus{volume}}}))
		w.wantProblems(step.want...)
	}
	volume.InodesPercent = 90
	must.Do(t, w.Report("a", link.Report{Storage: &link.Storage{Volumes: []link.VolumeStatus{volume}}}))
	w.wantIn(w.wantProblems("volume_filling db.0.data"), "90% of the files")
	must.Do(t, w.Report("a", link.Report{Storage: &link.Storage{}}))
	w.wantIn(w.wantProblems("volume_lost db.0.data"), "zero volume import")

	low := host
	low.Warnings = []string{"the disk of /var/lib/zero is nearly full: free some space"}
	must.Do(t, w.Report("b",
		link.Report{Host: &low, Network: &link.NetworkStatus{Warnings: []string{"the mesh carries nothing to a", "mild"}}}))
	all := []string{"disk_filling b", "mesh_down b", "node_warning b", "volume_lost db.0.data"}
	w.wantProblems(all...)
	w.restart()
	w.wantProblems(all...)
	w.connect("b")
	w.wantProblems(all[3])
}

func TestTokensThatAreAboutToExpire(t *testing.T) {
	const day = 24 * time.Hour
	w := newWorld(t)
	for name, life := range map[string]time.Duration{"ci": 90 * day, "laptop": 90 * day, "brief": time.Hour} {
		w.Must(func(tx *state.Tx) { must.Get(commands.IssueToken(tx, record.Token{Name: name, Hash: name}, life)) })
	}
	w.wantAlerts(75 * day)
	w.restart("a", "b")
	w.wantAlerts(2*day, "started token_expiring 2")
	w.Must(func(tx *state.Tx) { must.Do(t, commands.RevokeToken(tx, "laptop")) })
	w.wantAlerts(19*day, "ended token_expiring 1")
	w.wantIn(w.wantProblems("token_expiring ci"), "the token ci expired at", "`zero token revoke ci`")
	w.wantAlerts(2*day, "ended token_expiring 1")
}

func TestARestoreIsToldWhileControlIsPaused(t *testing.T) {
	w := newWorld(t)
	w.apply("web", spec.Spec{})
	w.say("web", ready)
	w.Must(func(tx *state.Tx) { restore.FromBackup(tx, tx.Now, 1) })
	w.restart()
	w.wantAlerts(time.Hour, "started restore_unconfirmed 1")
	w.wantIn(w.wantProblems("restore_unconfirmed"), "zero backup confirm")
	w.Must(func(tx *state.Tx) { must.Get(restore.Confirm(tx, restore.Review(tx.View).Digest)) })
	w.connect("a")
	w.connect("b")
	w.wantAlerts(time.Hour, "ended restore_unconfirmed 1")
}

func TestAWorkloadThatIsSuspendedOrDeletedHasNoProblem(t *testing.T) {
	w := newWorld(t)
	w.apply("nowhere", spec.Spec{Settings: spec.Settings{Nodes: map[string]string{"is": "c"}}})
	w.apply("job", spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(0)}})
	w.say("job", failed)
	w.wantProblems("run_failed job", "unit_unplaced nowhere")
	w.apply("cron", spec.Spec{Kind: spec.CronJob, Settings: spec.Settings{Schedule: "0 * * * *"}})
	all := []string{"cron", "job", "nowhere"}
	for _, name := range all {
		w.Must(func(tx *state.Tx) { must.Do(t, commands.SuspendWorkload(tx, w.workload(name), nil)) })
	}
	w.Advance(5 * time.Hour)
	w.wantProblems()
	for _, name := range all {
		w.Must(func(tx *state.Tx) { commands.ResumeWorkload(tx, w.workload(name)) })
	}
	w.wantProblems("run_failed job", "unit_unplaced nowhere")
	for _, name := range all {
		w.Must(func(tx *state.Tx) { commands.DeleteWorkload(tx, w.workload(name), nil) })
	}
	w.restart("a", "b") // before the next look
	w.wantProblems()
	w.Advance(2 * time.Hour)
	for _, kind := range []string{"problem", "alert_draft"} {
		if w.Store.Count(kind) > 0 {
			t.Errorf("a %s is left in the store", kind)
		}
	}
}
