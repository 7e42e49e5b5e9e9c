package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// The umask is the whole process's, so this test runs beside no other.
func TestAStrictUmaskReachesNoPod(t *testing.T) {
	host := lab.NewHost(t)
	usual := syscall.Umask(0o077)
	defer syscall.Umask(usual)
	z := lab.Start(t, lab.Options{Host: host})
	syscall.Umask(usual)
	z.Push(lab.Busybox(t))
	spec := with(workload("shipper",
		shell("c", "echo shipped; "+stay, `"user": "nobody"`, `"mounts": [{"node_logs": true, "path": "/logs"}]`)), `"kind": "daemon"`)
	if result := z.CLIWithInput(spec, "apply", "--yes", "--wait", "-"); result.Code != 0 {
		t.Fatal(result.Stderr)
	}
	unit := z.Units("shipper")[0]
	z.WaitLog("shipper", unit.Key, "", "shipped")
	contains(t, output(t, z, "shipper", unit, "umask; cat /logs/*/c/*.log"), "0022", "shipped")
	dir, err := os.Stat(z.Dir)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the mode of the folder of client.json", dir.Mode().Perm(), 0o755)
}

func TestARuntimeThatRefusesHybridCgroupsIsStillPreferred(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	runc, err := exec.LookPath("runc")
	if err != nil {
		t.Fatal(err)
	}
	used := filepath.Join(host.Dir, "used")
	crun := fmt.Sprintf("#!/bin/sh\n[ ! -e /sys/fs/cgroup/unified ] || exit 1\necho \"$*\" >>%s\nexec %s \"$@\"\n", used, runc)
	// A shell writes it: a file that this process holds open while another test forks cannot be run.
	if text, err := exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod 755 "$0"`,
		filepath.Join(host.Dir, "crun"), crun).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	// As systemd has them, so that an unmount in another namespace would reach the host.
	lab.Shell(t, host, "mount --make-rshared /sys")
	isHybrid := func() bool {
		_, err := os.Stat(host.Path("/sys/fs/cgroup/unified/cgroup.procs"))
		return err == nil
	}
	wasHybrid := isHybrid()
	z := lab.Start(t, lab.Options{Host: host, Env: []string{"PATH=" + host.Dir + ":" + os.Getenv("PATH")}})
	z.Push(lab.Busybox(t))
	serve(z, "app", workload("app", shell("app", stay)))
	calls, _ := os.ReadFile(used)
	contains(t, string(calls), " create ")
	equal(t, "the host has hybrid cgroups", isHybrid(), wasHybrid)
}

func TestAKilledZeroDevTakesItsAgentAlongAndTheNextAdoptsThePods(t *testing.T) {
	z := start(t)
	units := serve(z, "app", with(workload("app", shell("app", stay)), `"settings": {"replicas": 3}`))
	children := []int{z.PID(lab.Agent), z.PID(lab.Control)}
	z.Kill(lab.Dev)
	z.Eventually(func() error {
		if slices.ContainsFunc(z.Host.PIDs(), func(pid int) bool { return slices.Contains(children, pid) }) {
			return errors.New("the agent or control outlives zero dev")
		}
		return nil
	})
	z.Start()
	for i, unit := range z.WaitState("app", api.WorkloadReady) {
		equal(t, "pod", unit.Pod, units[i].Pod)
		equal(t, "restarts", unit.Containers[0].Restarts, 0)
	}
	equal(t, "exec", output(t, z, "app", units[0], "echo alive"), "alive")
}

func TestACommandEndsWithItsCallerThoughItsInputIsUnread(t *testing.T) {
	z := start(t)
	serve(z, "app", workload("app", shell("app", stay)))
	// It reads enough to show that input flows, and then no more.
	caller := z.Command("exec", "app", "-i", "--", "sh", "-c", "head -c 1000000 >/dev/null; exec sleep 7777")
	caller.Stdin = rand.Reader
	if err := caller.Start(); err != nil {
		t.Fatal(err)
	}
	awaitCommand := func(running bool) {
		z.Eventually(func() error {
			if slices.ContainsFunc(z.PodProcesses(), func(p lab.Process) bool { return slices.Contains(p.Args, "7777") }) != running {
				return fmt.Errorf("the command runs: want %t", running)
			}
			return nil
		})
	}
	awaitCommand(true)
	if err := caller.Process.Kill(); err != nil || caller.Wait() == nil {
		t.Fatal(errors.Join(err, errors.New("zero exec was not killed")))
	}
	awaitCommand(false)
}
