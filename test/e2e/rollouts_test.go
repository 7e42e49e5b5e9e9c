package e2e

import (
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// applyAndWait runs what a deployment script does.
func applyAndWait(z *lab.Zero, spec string) lab.Result {
	return z.CLIWithInput(spec, "apply", "--yes", "--wait", "-")
}

func podsOf(units []api.Unit, revision int) (pods string) {
	for _, u := range units {
		if u.Revision == revision {
			pods += u.Pod + " " + string(u.State) + "; "
		}
	}
	return pods
}

func TestARevisionThatSoonCrashesReplacesNoPod(t *testing.T) {
	z := start(t)
	const two = `"settings": {"replicas": 2, "rollout": {"stall_seconds": 2}}`
	for name, listens := range map[string]string{"web": `"listens": [{"name": "http", "port": 80}]`, "worker": `"listens": []`} {
		good := serve(z, name, with(workload(name, shell("c", "httpd; "+stay), listens), two))
		result := applyAndWait(z, with(workload(name, shell("c", "sleep 1; exit 1"), listens), two))
		if result.Code == 0 {
			t.Errorf("the wait for %s succeeded: %+v", name, result)
		}
		equal(t, "the good pods of "+name, podsOf(z.Units(name), 1), podsOf(good, 1))
	}
}

func TestAFullPoolTriesARevisionBeforeItDrains(t *testing.T) {
	z := start(t)
	const pool = `"settings": {"pool": {"ready": 1, "max": 2}}`
	serve(z, "arena", with(workload("arena", shell("c", stay)), pool))
	for range 2 {
		lab.Call(z, api.Allocate, lab.At("arena"), api.NewAllocation{WaitSeconds: 90})
	}
	inUse := z.Units("arena")

	result := applyAndWait(z, with(workload("arena", shell("c", "false")), pool))
	if result.Code == 0 {
		t.Errorf("the wait succeeded: %+v", result)
	}
	equal(t, "the allocated pods", podsOf(z.Units("arena"), 1), podsOf(inUse, 1))
	equal(t, "the rollback's exit code", z.CLI("rollback", "arena", "--yes", "--wait").Code, 0)
	equal(t, "the pods after a rollback", podsOf(z.Units("arena"), 3), podsOf(inUse, 1))
}

func TestARevisionRunsNoFinishedKeyedUnitAgain(t *testing.T) {
	z := start(t)
	task := func(script string) string {
		return with(workload("task", shell("c", script), `"restart": "never"`), `"settings": {"replicas": 0}`)
	}
	finish := func() api.Unit {
		lab.Call(z, api.StartUnit, lab.At("task", "alice"), api.UnitStart{})
		return z.WaitKey("task", "alice", "to succeed", func(u api.Unit) bool { return u.State == api.UnitSucceeded })
	}
	z.Apply(task("echo first"))
	first := finish()
	plan := z.Plan(task("echo second"))
	contains(t, plan.Effect.Summary, "nothing restarts")
	z.ApplyPlan(plan)
	equal(t, "the unit's pod after the apply", z.Units("task")[0].Pod, first.Pod)
	equal(t, "the revision of a start", finish().Revision, 2)
}

func TestAPoolThatCannotFillSaysSo(t *testing.T) {
	z := start(t)
	z.Apply(with(workload("exits", shell("c", "exit 1"), `"restart": "never", "policy": {}`),
		`"settings": {"pool": {"ready": 1, "max": 2}, "rollout": {"stall_seconds": 2}}`))
	z.Apply(with(workload("quits", shell("c", "touch /zaroz/signals/shutdown; "+stay), `"policy": {}`),
		`"settings": {"pool": {"ready": 2, "max": 4}}`))
	serve(z, "empty", with(workload("empty", shell("c", stay)), `"settings": {"pool": {"ready": 0, "max": 2}}`))

	got := lab.Call(z, api.Allocate, lab.At("empty"), api.NewAllocation{WaitSeconds: 90})
	equal(t, "the unit that a waiting caller gets", got.Unit.State, api.UnitReady)
	z.WaitState("exits", api.WorkloadStalled)
	z.WaitState("quits", api.WorkloadStalled)
	contains(t, z.Workload("quits").Status.Reason, "signal shutdown")
}
