package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestARolloutStallsOnABadRevisionAndARollbackFixesIt(t *testing.T) {
	z := start(t)
	revision := func(script string) string {
		return with(workload("web", shell("web", script, `"reaper": true, "readiness": {"http": {"port": 80}}`)),
			`"settings": {"replicas": 3}`)
	}
	serving := func(page string) string { return revision("echo " + page + " >/tmp/index.html; exec httpd -f -h /tmp") }
	pages := func() (all string) {
		for _, unit := range z.Units("web") {
			if unit.State == api.UnitReady {
				all += strings.TrimSpace(z.Get(unit, 80, "/"))
			}
		}
		return all
	}
	serve(z, "web", serving("1"))
	z.Apply(serving("2"))
	z.WaitWorkload("web", "to roll out", func(w api.Workload) bool {
		if w.Status.Ready < 3 || w.Status.Units > 4 {
			t.Errorf("the rollout left its bounds: %+v", w.Status)
		}
		return w.Status.State == api.WorkloadReady
	})
	equal(t, "pages", pages(), "222")

	z.Apply(revision("exit 1"))
	z.WaitState("web", api.WorkloadStalled)
	equal(t, "pages while stalled", pages(), "222")

	equal(t, "rollback", z.CLI("rollback", "web", "1", "--yes", "--wait").Code, 0)
	equal(t, "pages after the rollback", pages(), "111")
	equal(t, "revision", z.Workload("web").Revision, 4)
}

func TestJobsRetryAndTimeOut(t *testing.T) {
	z := start(t)
	sidecar := shell("proxy", stay, `"role": "sidecar"`)
	z.Apply(with(workload("flaky", shell("c", "exit 9")+","+sidecar), `"kind": "job", "settings": {"retries": 1}`))
	z.Apply(with(workload("slow", shell("c", stay)), `"kind": "job", "settings": {"timeout_seconds": 1}`))

	run := z.WaitState("flaky", api.WorkloadFailed)[0].Run
	equal(t, "attempts", run.Attempts, 2)
	equal(t, "exit code", *run.ExitCode, 9)
	contains(t, z.WaitState("slow", api.WorkloadFailed)[0].Reason, "timeout_seconds")
	if left := z.PodProcesses(); len(left) > 0 {
		t.Errorf("a finished run has processes: %+v", left)
	}
}

func TestACronJobRunsOnItsMinute(t *testing.T) {
	z := start(t)
	z.Apply(with(workload("tick", shell("c", "echo tick")),
		`"kind": "cron_job", "settings": {"schedule": "* * * * *", "time_zone": "Asia/Kathmandu"}`))
	run := z.WaitUnit("tick", "to have run", func(u api.Unit) bool { return u.State == api.UnitSucceeded })
	equal(t, "second", run.Run.ScheduledAt.Second(), 0)
	equal(t, "log", z.Logs("tick", run.Key, ""), "tick\n")
}

func TestImagesArePulledFromARegistryAndCollected(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	registry := lab.StartRegistry(t, host)
	z := lab.Start(t, lab.Options{Host: host, Env: []string{"SSL_CERT_FILE=" + lab.RegistryCA(t)},
		Flags: []string{"--keep-unused-images", "1s"}})
	version := func(text string) image.Image {
		return lab.Busybox(t).With("team/app:1", image.Layer{"/version": {Text: text}})
	}
	foreign := version("foreign")
	foreign.Architecture = "s390x"
	name, digest := registry.Push(foreign, version("planned"))
	spec := func(more ...string) string {
		return workload("app", object(fmt.Sprintf(`"name": "c", "image": %q, "reaper": true, "args": ["sleep", "1000"]`, name), more...))
	}
	contains(t, z.CLIWithInput(spec(), "plan", "-").Stderr, "pull_secret")

	z.PutSecret("login", registry.PullSecret())
	plan := z.Plan(spec(`"pull_secret": "login"`))
	equal(t, "digest", plan.Spec.Pod.Containers[0].Resolved.Digest, digest)
	registry.Push(version("moved"))
	running := lab.Processes(host)
	server := running[slices.IndexFunc(running, func(p lab.Process) bool { return strings.HasSuffix(p.Args[0], "docker-registry") })]
	lab.Signal(t, server.PID, syscall.SIGSTOP)
	z.ApplyPlan(plan)
	z.WaitUnit("app", "to show its pull", func(u api.Unit) bool { return strings.HasPrefix(u.Reason, "pulling "+name) })
	lab.Signal(t, server.PID, syscall.SIGCONT)
	unit := z.WaitState("app", api.WorkloadReady)[0]
	equal(t, "version", output(t, z, "app", unit, "cat /version"), "planned")

	// Another image comes and goes, which shows that collection has passed over the one in use.
	snapshots := func() []string {
		found, _ := filepath.Glob(z.Dir + "/node/containerd/*overlayfs/snapshots/*")
		return found
	}
	waitFor := func(want []string) {
		z.Eventually(func() error {
			if got := snapshots(); !slices.Equal(got, want) {
				return fmt.Errorf("snapshots: got %v, want %v", got, want)
			}
			return nil
		})
	}
	inUse := snapshots()
	z.Push(lab.Busybox(t).With("busybox:lab", image.Layer{"/other": {Text: "other"}}))
	proveAlive(z, "passing")
	waitFor(inUse)
	z.Delete("app")
	waitFor(nil)
}
