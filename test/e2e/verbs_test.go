package e2e

import (
	"testing"

	"github.com/zero/zero/schemas/api"
)

func TestLabellingANodeGivesItADaemon(t *testing.T) {
	z := start(t)
	z.Apply(with(workload("shipper", shell("c", stay, `"reaper": true`)), `"kind": "daemon", "settings": {"nodes": {"disk": "ssd"}}`))
	equal(t, "the first label", z.CLI("node", "label", "dev", "disk=ssd").Code, 0)
	equal(t, "the second label", z.CLI("node", "label", "dev", "zone=a").Code, 0)
	equal(t, "units", len(z.WaitState("shipper", api.WorkloadReady)), 1)
	contains(t, z.CLI("node", "label", "dev", "disk-").Stdout, "has 1 label.")
	z.WaitUnits("shipper", "to be gone", func(units []api.Unit) bool { return len(units) == 0 })
	contains(t, z.CLI("node", "list").Stdout, " zone=a")
}

func TestACancelledRunFailsAndIsNotRetried(t *testing.T) {
	z := start(t)
	z.Apply(with(workload("slow", shell("c", "trap 'exit 0' TERM; echo up; "+stay)), `"kind": "job", "settings": {"retries": 3}`))
	z.WaitLog("slow", "run-1", "", "up")
	equal(t, "cancel", z.CLI("cancel", "slow", "run-1").Code, 0)
	run := z.WaitState("slow", api.WorkloadFailed)[0]
	equal(t, "reason", run.Reason, "cancelled by admin")
	equal(t, "attempts", run.Run.Attempts, 1)
	equal(t, "processes", len(z.PodProcesses()), 0)
}

func TestAStalledRolloutKeepsServingThroughAReboot(t *testing.T) {
	z := start(t)
	revision := func(script string) string {
		return workload("web", shell("web", script, `"reaper": true, "readiness": {"tcp": {"port": 80}}`))
	}
	before := serve(z, "web", revision("exec httpd -f"))[0]
	z.Apply(revision("exit 1"))
	z.Reboot()
	after := z.WaitUnit("web", "to serve again", func(u api.Unit) bool { return u.State == api.UnitReady && u.Pod != before.Pod })
	equal(t, "revision", after.Revision, 1)
}
