package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/zero/zero/client"
	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// misdeeds are scripts that go on for ever, by their workloads' names, with what each logs once it has met its limit.
var misdeeds = map[string]struct{ script, sign string }{
	// It starts only under the pod's own limit on processes.
	"forks": {`test "$(cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null)" = 24 || exit 9
		bomb() { while :; do command eval 'bomb &'; done; }; bomb`, "can't fork"},
	"logs": {`line=$(seq -s ' ' 1000); for i in $(seq 600); do echo $line; done; while :; do echo $line twice the cap; done`,
		"twice the cap"},
	"disk":    {`while :; do for dir in / /dev/shm; do dd if=/dev/zero of=$dir/fill bs=64k; done; done`, "No space left"},
	"signals": {`cd /zaroz/signals; echo flapping; while :; do : >busy; : >idle; done`, "flapping"},
	"memory":  {`exec tail /dev/zero`, ""},
}

func daemons(z *lab.Zero) [4]int {
	return [4]int{z.PID(lab.Control), z.PID(lab.Agent), z.PID(lab.Keeper), z.PID(lab.Containerd)}
}

func TestBadNeighboursHurtOnlyThemselves(t *testing.T) {
	z := startActors(t)
	calm := serve(z, "calm", actors("calm", `"ready"`, 1, "", `"connects": [{"workload": "calm", "port": "http"}]`))[0]
	before := daemons(z)
	const noDrain = `"drain_timeout_seconds": 0`
	began := time.Now()
	z.Apply(actors("noisy", `"ready", "noisy"`, 1, noDrain))
	for name, misdeed := range misdeeds {
		z.Apply(with(workload(name, shell("c", misdeed.script, `"stop": {"signal": "SIGKILL"}`,
			`"limits": {"cpu": 0.05, "memory_mib": 32, "processes": 24, "disk_mib": 16, "log_mib": 1}`), `"policy": {}, "shm_mib": 2`),
			`"settings": {`+noDrain+`}`))
	}
	noisy := z.WaitState("noisy", api.WorkloadReady)[0]
	for name, misdeed := range misdeeds {
		if misdeed.sign != "" {
			z.WaitLog(name, z.WaitUnit(name, "to have a pod", func(u api.Unit) bool { return u.Pod != "" }).Key, "", misdeed.sign)
		}
	}
	equal(t, "the hog's end by the kernel", lastExit(z, "memory").OOM, true)

	var flood net.Conn
	resolver := output(t, z, "noisy", noisy, "awk '/^nameserver/ {print $2}' /etc/resolv.conf") + ":53"
	if err := sealed.InNetwork(fmt.Sprintf("/proc/%d/ns/net", processOf(z, "noisy").PID), func() (err error) {
		flood, err = net.Dial("udp", resolver)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	defer flood.Close()
	query, _ := new(dns.Msg).SetQuestion("nothing.", dns.TypeA).Pack()
	for round := range 3 {
		for range lifecycle.SignalBurst / 4 {
			z.Signal(noisy, unit.Busy, "")
			z.Signal(noisy, unit.Idle, "")
		}
		for range 10_000 {
			if _, err := flood.Write(query); err != nil {
				t.Fatal(err)
			}
		}
		script := fmt.Sprintf("wget -qO- http://calm:8080/; echo round %d >/proc/1/fd/1; head -c 1000000 /dev/zero >/dev/shm/room", round)
		equal(t, "the neighbour's answer at its name", output(t, z, "calm", calm, script), calm.Key)
		z.WaitLog("calm", calm.Key, "", fmt.Sprint("round ", round))
		held := allocate(z, "calm", api.NewAllocation{})
		output(t, z, "calm", calm, fmt.Sprintf("echo %d >/zaroz/signals/release", held.Generation))
	}

	z.Signal(noisy, unit.Accepting, "false")
	z.Eventually(func() error {
		if !strings.Contains(eventSummary(t, z, "noisy", noisy.ID), "accepting") {
			return fmt.Errorf("the last word of the pod that flapped has no event")
		}
		return nil
	})
	if made, most := len(z.Events("noisy")), lifecycle.SignalBurst+int(time.Since(began).Seconds())+10; made > most {
		t.Errorf("the pod that flapped made %d events, and may make %d", made, most)
	}
	for name := range misdeeds {
		z.Delete(name)
	}
	now := z.Units("calm")[0]
	equal(t, "the neighbour's pod and restarts", fmt.Sprint(now.Pod, now.Containers[0].Restarts), fmt.Sprint(calm.Pod, 0))
	equal(t, "the neighbour was unready", strings.Contains(eventSummary(t, z, "calm", calm.ID), "unready"), false)
	equal(t, "Zero's processes", daemons(z), before)
	equal(t, "the node", lab.Call(z, api.GetNode, client.At("dev"), api.None{}).State, api.NodeReady)
}
