package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

func TestAPodIsConfined(t *testing.T) {
	z := start(t)
	unit := serve(z, "box", workload("box", shell("box", stay,
		`"limits": {"cpu": 0.5, "memory_mib": 64, "processes": 20, "disk_mib": 16}, "mounts": [{"scratch": "tmp", "path": "/scratch"}]`,
		`"env": {"AS_TYPED": "$HOME ${HOME} {{home}}"}`), `"scratch": {"tmp": {"size_mib": 8}}, "shm_mib": 2`))[0]

	// Docker's default capabilities, without NET_RAW.
	contains(t, output(t, z, "box", unit, "cat /proc/1/status"), "Seccomp:\t2", "NoNewPrivs:\t1", "CapBnd:\t00000000a80405fb")
	equal(t, "a variable", output(t, z, "box", unit, `echo "$AS_TYPED"`), "$HOME ${HOME} {{home}}")
	limits := "cd /sys/fs/cgroup; cat cpu.max pids.max memory.max 2>/dev/null || cat cpu/cpu.cfs_quota_us pids/pids.max " +
		"memory/memory.limit_in_bytes"
	contains(t, output(t, z, "box", unit, limits), "50000", "\n20\n", strconv.Itoa(64<<20))
	contains(t, z.Exec("box", unit.Key, "", "unshare", "-U", "true").Stderr, "not permitted")
	for dir, mostMiB := range map[string]int{"/": 16, "/scratch": 8, "/dev/shm": 2} {
		result := z.Exec("box", unit.Key, "", "sh", "-c", "cd "+dir+"; dd if=/dev/zero of=fill bs=1M count=32; stat -c %s fill; rm fill")
		contains(t, result.Stderr, "No space left")
		if size, _ := strconv.Atoi(strings.TrimSpace(result.Stdout)); size > mostMiB<<20 || size < mostMiB<<19 {
			t.Errorf("%s held %d bytes with a limit of %d MiB", dir, size, mostMiB)
		}
	}
}

func TestAnOOMKillIsToldFromOtherKills(t *testing.T) {
	z := start(t)
	z.Apply(workload("hog", shell("hog", "exec tail /dev/zero", `"limits": {"memory_mib": 32}`)))
	z.Apply(workload("other", shell("other", "echo goodbye; exit 137")))

	exit := lastExit(z, "hog")
	equal(t, "OOM", exit.OOM, true)
	equal(t, "signal", exit.Signal, "SIGKILL")
	contains(t, exit.Reason, "32 MiB", "limits.memory_mib")
	exit = lastExit(z, "other")
	equal(t, "OOM", exit.OOM, false)
	equal(t, "last lines", fmt.Sprint(exit.Log), "[goodbye]")
}

func TestAWorkerThatIsKilledForMemoryIsCounted(t *testing.T) {
	z := start(t, "--node-metrics", "127.0.0.1:9100")
	script := "until test -e /tmp/go; do sleep 0.1; done; (echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero); " +
		"echo survived; " + stay
	before := serve(z, "web", workload("web", shell("c", script, `"limits": {"memory_mib": 32}`)))[0]
	z.Kill(lab.Containerd) // the agent must subscribe to its events again
	z.Eventually(func() error {
		if result := z.CLI("exec", "web", "--", "touch", "/tmp/go"); result.Code != 0 {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
	z.WaitLog("web", before.Key, "", "survived")

	after := z.WaitUnit("web", "to count the kill", func(u api.Unit) bool { return u.Containers[0].OOMKills > 0 })
	equal(t, "state", after.State, api.UnitReady)
	equal(t, "restarts", after.Containers[0].Restarts, 0)
	equal(t, "the event's container", waitEvent(z, "web", unit.EventOOMKilled).Data.Container, "c")
	contains(t, z.CLI("status").Stdout, "out-of-memory kill")
	contains(t, z.CLI("status", "web").Stdout, "out-of-memory kill", "limits.memory_mib")
	metrics, err := lab.Get(t.Context(), z.Host, "http://127.0.0.1:9100/metrics")
	equal(t, "the error", err, nil)
	if !regexp.MustCompile(`\nzero_container_oom_kills_total\{container="c",.*\} [1-9]`).MatchString(metrics) {
		t.Errorf("no kill is counted in:\n%s", metrics)
	}
}

func TestLogsHaveStreamsTimesAndACap(t *testing.T) {
	z := start(t)
	unit := serve(z, "loud", workload("loud", shell("loud", "seq 300000; "+stay, `"limits": {"log_mib": 1}`)))[0]
	z.WaitLog("loud", unit.Key, "", "300000\n") // the two streams have no order between them
	output(t, z, "loud", unit, "echo done >/proc/1/fd/2")
	z.WaitLog("loud", unit.Key, "", "done")

	lines := z.LogLines("loud", unit.Key, "")
	last, numbers := lines[len(lines)-1], lines[:len(lines)-1]
	equal(t, "the last line's stream", last.Stream, "stderr")
	for i, line := range numbers {
		if want := strconv.Itoa(300000 - len(numbers) + i + 1); line.Text != want || line.Stream != "stdout" ||
			line.Time.Before(unit.CreatedAt) {
			t.Fatalf("line %d is %+v, want %s", i, line, want)
		}
	}
	var size int64
	_ = filepath.Walk(z.Dir+"/node/logs", func(_ string, info fs.FileInfo, err error) error {
		if err == nil && filepath.Ext(info.Name()) == ".log" {
			size += info.Size()
		}
		return err
	})
	if size > 1<<20 || size < 1<<19 {
		t.Errorf("the log takes %d bytes with a cap of 1 MiB", size)
	}
}

func TestALivenessFailureRestartsAndAForcedKillSaysWhy(t *testing.T) {
	z := start(t)
	probe := `{"exec": {"command": ["test", "!", "-e", "%s"]}, "period_seconds": 1, "timeout_seconds": 60, "failure_threshold": 1}`
	unit := serve(z, "deaf", workload("deaf", shell("deaf", "exec sleep 1000", `"stop": {"timeout_seconds": 1}`,
		`"liveness": `+fmt.Sprintf(probe, "/dead"), `"readiness": `+fmt.Sprintf(probe, "/busy"))))[0]

	output(t, z, "deaf", unit, "touch /busy")
	z.WaitUnit("deaf", "to be unready", func(u api.Unit) bool {
		return u.State != api.UnitReady && strings.Contains(u.Reason, "exit code 1")
	})
	output(t, z, "deaf", unit, "rm /busy")
	equal(t, "restarts", z.WaitState("deaf", api.WorkloadReady)[0].Containers[0].Restarts, 0)

	output(t, z, "deaf", unit, "touch /dead")
	contains(t, lastExit(z, "deaf").Reason, "liveness", "1s after SIGTERM", "reaper")
	again := z.WaitState("deaf", api.WorkloadReady)[0]
	equal(t, "pod", again.Pod, unit.Pod)
	equal(t, "restarts", again.Containers[0].Restarts, 1)
}

func TestTheReaperReapsAndPassesSignalsOn(t *testing.T) {
	z := start(t)
	unit := serve(z, "app", workload("app", shell("app", "exec sleep 1000", `"reaper": true, "stop": {"timeout_seconds": 3600}`)))[0]
	output(t, z, "app", unit, "(true &); (true &)")
	z.Eventually(func() error {
		if states := output(t, z, "app", unit, "ps -o stat,args"); strings.Contains(states, "\nZ") {
			return fmt.Errorf("zombies:\n%s", states)
		}
		return nil
	})
	z.Delete("app") // as PID 1, sleep would ignore SIGTERM for the whole hour
}

func TestAnImageWithIDsPastAPodsIsNamed(t *testing.T) {
	z := start(t)
	z.Push(lab.Busybox(t).With("high:1", image.Layer{
		"/data/state": {Text: "x", Mode: 0o600, UID: 100000},
		"/etc/passwd": {Text: "app:x:100000:100000::/:/bin/sh\n"},
	}))
	z.Apply(workload("file", `{"name": "c", "image": "high:1", "command": ["cat", "/data/state"]}`))
	z.Apply(workload("user", `{"name": "c", "image": "high:1", "user": "app"}`))

	contains(t, lastExit(z, "file").Reason, "/data/state", "65535")
	contains(t, z.WaitState("user", api.WorkloadStalled)[0].Reason, `"app"`, "100000", "65535")
}

// Without its users, a numbered user would run with root's group.
func TestAnImageWhoseUsersCannotBeReadIsRefusedEachTime(t *testing.T) {
	z := start(t)
	z.Push(lab.Busybox(t).With("odd:lab", image.Layer{"/etc/passwd": {Text: strings.Repeat("\n", 8<<20+1)}}))
	z.Apply(workload("odd", `{"name": "c", "image": "odd:lab", "user": "33", "command": ["sleep", "1000"]}`))
	status := z.WaitWorkload("odd", "to be ready or stalled", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady || w.Status.State == api.WorkloadStalled
	}).Status
	contains(t, status.Reason, "/etc/passwd is not a plain file of at most 8 MiB")
}
