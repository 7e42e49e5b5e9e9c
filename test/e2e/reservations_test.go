package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// The node is a host with 640 MiB, of which pods may have 512. Their ceilings come to far more.
func TestPodsAboveTheirReservationGoFirst(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	lab.Shell(t, host, "cd /sys/fs/cgroup; for f in memory.max memory/memory.limit_in_bytes; do test ! -e $f || echo 640M >$f; done")
	z := lab.Start(t, lab.Options{Host: host})
	z.Push(lab.Busybox(t))
	daemons := func() string {
		return fmt.Sprint(z.PID(lab.Agent), z.PID(lab.Containerd), z.PID(lab.Keeper), z.PID(lab.Control))
	}
	before := daemons()
	// Each process holds its buffer while it waits to write into a pipe that nobody reads.
	hold := func(name string, processes, mib int, limits string) api.Unit {
		script := strings.Repeat(fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | (head -c1 >/dev/null; echo held; sleep 1000) & ", mib),
			processes)
		unit := serve(z, name, workload(name, shell("c", script+stay, `"limits": {`+limits+`}`)))[0]
		z.WaitLog(name, unit.Key, "", strings.Repeat("held\n", processes))
		return unit
	}
	kills := func(name string) int { return z.Units(name)[0].Containers[0].OOMKills }
	hold("whole", 1, 100, `"memory_mib": 128`)
	within := hold("within", 1, 100, `"memory_mib": 2048, "memory_reserved_mib": 128, "cpu_reserved": 0.5`)
	if row := regexp.MustCompile(` 256/512 +0\.5/\d+ `); !row.MatchString(succeeds(t, z, "node", "list")) {
		t.Errorf("want %s in:\n%s", row, succeeds(t, z, "node", "list"))
	}
	weight := output(t, z, "within", within,
		"cd /sys/fs/cgroup; cat cpu.weight 2>/dev/null || echo $(($(cat cpu/cpu.shares) * 100 / 1024))")
	equal(t, "the weight", weight, "600")

	t.Log("a process that outgrows the node is killed, however fast it grows")
	z.Apply(workload("hog", shell("c", "exec dd if=/dev/zero of=/dev/null bs=1G count=1",
		`"limits": {"memory_mib": 2048, "memory_reserved_mib": 16}`), `"restart": "never"`))
	exit := lastExit(z, "hog")
	equal(t, "OOM", exit.OOM, true)
	contains(t, exit.Reason, "the node ran out", "limits.memory_reserved_mib")
	z.Delete("hog")

	t.Log("small processes that together pass their reservation go before a larger one that keeps within its own")
	many := hold("many", 8, 25, `"memory_mib": 2048, "memory_reserved_mib": 64`)
	z.Eventually(func() error {
		if scores := output(t, z, "many", many, "for p in $(pidof dd); do cat /proc/$p/oom_score_adj; done | sort -u"); scores != "1000" {
			return fmt.Errorf("their scores are %q", scores)
		}
		return nil
	})
	hold("late", 1, 140, `"memory_mib": 2048, "memory_reserved_mib": 170`)
	z.Eventually(func() error {
		if left := output(t, z, "many", many, "pidof dd | wc -w"); left == "8" {
			return errors.New("all its processes are there")
		}
		return nil
	})
	for _, name := range []string{"whole", "within", "late"} {
		equal(t, name+"'s processes", output(t, z, name, z.Units(name)[0], "pidof dd | wc -w"), "1")
		equal(t, name+"'s kills", kills(name), 0)
	}
	equal(t, "the node's programs", daemons(), before)
}
