package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func (c *cluster) planSet(prune string, workloads ...workload) (api.SetPlan, error) {
	var specs []string
	for _, w := range workloads {
		specs = append(specs, w.String())
	}
	body := `{"specs": [` + strings.Join(specs, ",") + `]`
	if prune != "" {
		body += fmt.Sprintf(`, "prune": %q`, prune)
	}
	return client.Send[api.SetPlan](c.ctx, c.client, api.PlanSet.Endpoint, client.At(), strings.NewReader(body+"}"))
}

func (c *cluster) applySet(plan api.SetPlan) (api.SetApplied, error) {
	return client.Call(c.ctx, c.client, api.ApplySet, client.At(), plan.Apply())
}

func (c *cluster) deploySet(prune string, workloads ...workload) api.SetApplied {
	return must.Get(c.applySet(must.Get(c.planSet(prune, workloads...))))
}

func (c *cluster) workloadNames() (names string) {
	for _, w := range must.Get(client.Get(c.ctx, c.client, api.ListWorkloads, in())).Workloads {
		names += w.Name + " "
	}
	return strings.TrimSpace(names)
}

func published(name string, port int) workload {
	return workload{name: name, pod: fmt.Sprintf(`"listens": [{"name": "http", "port": 80, "public": {"port": %d}}]`, port)}
}

func TestASetIsStoredWholeOrNotAtAll(t *testing.T) {
	c := newCluster(t)
	calling := func(name, other string) workload {
		return workload{name: name,
			pod: fmt.Sprintf(`"listens": [{"name": "http", "port": 80}], "connects": [{"workload": %q, "port": "http"}]`, other)}
	}
	a, b := calling("a", "b"), calling("b", "a")
	plan := must.Get(c.planSet("", a, b))
	equal(t, "warnings", fmt.Sprint(plan.Plans[0].Warnings, plan.Plans[1].Warnings), "[] []")

	c.deploy(workload{name: "b"})
	c.refused(failure(c.applySet(plan)), api.Conflict, "b has changed since the plan", "applies[1].expected_revision")
	equal(t, "after a stale plan", c.workloadNames(), "b")

	c.setSecret("key", "1")
	b.container = `"env": {"KEY": {"secret": "key"}}`
	plan = must.Get(c.planSet("", a, b))
	c.check(c.deleteSecret("key", ""))
	c.refused(failure(c.applySet(plan)), api.Invalid, "applies[1].spec.pod.containers[0].env.KEY")
	equal(t, "after a refused spec", c.workloadNames(), "b")

	c.setSecret("key", "2")
	equal(t, "applied", fmt.Sprint(c.deploySet("", a, b).Applied[1].Revision, c.workloadNames()), "2a b")
	contains(t, c.audit(client.At().With("name", "a")), "applyWorkload")
	again := must.Get(c.planSet("", a, b))
	equal(t, "changes", again.Changes(), false)

	c.refused(failure(c.planSet("", a, b, a)), api.Invalid, "specs[2].name", "specs[0] has the name a too")
	c.refused(failure(c.planSet("", published("a", 8080), published("b", 8080))), api.Invalid,
		"specs[1].pod.listens[0].public.port", "specs[0] has the public port 8080/tcp too")
	c.refused(failure(c.planSet("", workload{name: "x", top: `"namespace": "none"`})), api.NotFound, "none")
	c.refused(failure(c.planSet("", workload{pod: `"files": {"conf": {"a": {"text_file": "/etc/hostname"}}}`})), api.Invalid,
		"only the command line reads files")

	c.addNode("node")
	large := `"limits": {"memory_mib": 3000}`
	plan = must.Get(c.planSet("", workload{name: "x", container: large}, workload{name: "y", container: large}))
	equal(t, "each fits", plan.Plans[0].Fit.Fits && plan.Plans[1].Fit.Fits, true)
	contains(t, plan.Fit.Reason, "together the pods need 6000 MiB")
}

func TestASetMovesPublicPortsAndPrunes(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("node")
	c.deploySet("", published("a", 8080), published("b", 8081))
	b := published("b", 8080)
	b.settings = `"replicas": 2`
	c.deploySet("", published("a", 8081), b)
	c.refused(failure(c.plan(published("c", 8080))), api.Invalid, "the workload b of")
	c.refused(failure(c.plan(published("c", 8081))), api.Invalid, "the workload a of")
	c.await("a", api.WorkloadReady)

	c.refused(failure(c.planSet("default", workload{name: "other"})), api.Invalid, "pruning would delete all")
	b.settings = `"after": ["a"]`
	c.refused(failure(c.planSet("default", b)), api.Invalid, "a is not among the specs")
	b.settings = ""
	stale := must.Get(c.planSet("default", b))
	scaled := published("a", 8081)
	scaled.settings = `"drain_timeout_seconds": 5`
	c.deploy(scaled)
	c.refused(failure(c.applySet(stale)), api.Conflict, "a, which the plan deletes, has changed")

	node.disconnect() // so that the pruned workload stays while its port is in use again
	c.deploySet("default", b, published("c", 8081))
	equal(t, "pruned", c.get("a").Status.State, api.WorkloadDeleting)
	second := c.addNode("second")
	second.disconnect()
	snapshot, _, _ := strings.Cut(second.received.String(), "}{")
	equal(t, "services with the port", strings.Count(snapshot, `"public":8081`), 1)
	c.stop()
	c.start()
	c.refused(failure(c.plan(published("d", 8081))), api.Invalid, "the workload c of")
}

func TestAfterIsRefusedWhereItCouldNeverBeMet(t *testing.T) {
	c := newCluster(t)
	after := func(name, other string) workload {
		return workload{name: name, settings: fmt.Sprintf(`"after": [%q]`, other)}
	}
	c.refused(failure(c.planSet("", after("a", "b"), after("b", "a"))), api.Invalid, "a waits for b, which waits for a")
	c.refused(failure(c.planSet("", after("a", "migrat"), workload{name: "migrate"})), api.Invalid, `did you mean \"migrate\"`)
	nightly := workload{name: "nightly", top: `"kind": "cron_job"`, settings: `"schedule": "@daily"`}
	c.refused(failure(c.planSet("", after("a", "nightly"), nightly)), api.Invalid, "is a cron job")

	c.deploySet("", workload{name: "a"}, workload{name: "b"})
	closing := must.Get(c.plan(after("b", "a")))
	c.deploy(after("a", "b"))
	c.refused(failure(c.apply(closing)), api.Invalid, "b waits for a, which waits for b")

	changed := after("a", "b")
	changed.container = `"args": ["2"]`
	c.deploy(changed)
	c.remove("b")
	contains(t, c.await("a", api.WorkloadStalled).Reason, "revision 2 waits for b, and b has been deleted")
	contains(t, must.Get(c.plan(changed)).Warnings[0], "names b, which has been deleted")
	c.refused(failure(c.plan(after("a", "b"))), api.Invalid, "has no workload")
}

func TestAMigrationRunsOnceBeforeItsRollout(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("node")
	stack := func(version string) []workload {
		return []workload{
			{name: "web", container: fmt.Sprintf(`"args": [%q]`, version), settings: `"after": ["migrate"]`},
			{name: "proxy", container: fmt.Sprintf(`"args": [%q]`, version), settings: `"after": ["web"]`},
			{name: "migrate", top: `"kind": "job"`, container: fmt.Sprintf(`"args": ["wait", %q]`, version), settings: `"after": ["db"]`},
			{name: "db"},
		}
	}
	endRun := func(live int, phase link.Phase, code int) {
		pods := node.await(live)
		node.end(pods[slices.IndexFunc(pods, func(p pod) bool { return slices.Contains(p.revision.Pod.Containers[0].Args, "wait") })],
			phase, code)
	}
	revisions := func(u api.Unit) string { return fmt.Sprint(u.Revision, u.State) }

	c.deploySet("", stack("1")...)
	c.await("migrate", api.WorkloadRunning)
	equal(t, "status", c.get("web").Status.Reason, "revision 1 waits for migrate")
	equal(t, "pods", c.column("web", byPod)+c.column("proxy", byPod), "[][]")
	endRun(2, link.Succeeded, 0)
	c.await("proxy", api.WorkloadReady)

	contains(t, must.Get(c.planSet("", stack("2")...)).Plans[0].Effect.Summary, "replaces 1 pod; waits for migrate")
	c.deploySet("", stack("2")...)
	running := must.Get(c.planSet("", stack("2")...))
	equal(t, "the run to wait for", must.Get(c.applySet(running)).Applied[2].OpenRun, "run-2")
	endRun(4, link.Failed, 3)
	status := c.await("proxy", api.WorkloadStalled)
	equal(t, "blocker", status.BlockedBy, "migrate")
	contains(t, status.Reason, "revision 2 waits for web, and migrate has failed: run-2")
	c.refused(failure(c.applySet(running)), api.Conflict, "has failed since the plan")

	// The old revision goes on serving, and is what a restart or a scale starts.
	oldPod := c.column("web", byPod)
	must.Get(client.Get(c.ctx, c.client, api.RestartWorkload, in("web")))
	c.poll("web", func(w api.Workload, _ error) bool { return w.Status.Units == 1 && c.column("web", byPod) != oldPod })
	equal(t, "after a restart", c.column("web", revisions), "[1ready]")

	equal(t, "a job alone", must.Get(c.plan(stack("2")[2])).Effect.Summary, "nothing changes")
	again := must.Get(c.planSet("", stack("2")...))
	equal(t, "effect", again.Plans[2].Effect.Summary, "runs again, since run-2 failed")
	equal(t, "run", must.Get(c.applySet(again)).Applied[2].Run, "run-3")
	equal(t, "state", c.get("proxy").Status.State, api.WorkloadProgressing)
	c.refused(failure(c.applySet(again)), api.Conflict, "plan again")
	endRun(4, link.Succeeded, 0)
	c.poll("web", func(w api.Workload, _ error) bool { return w.Status.Updated == 1 })

	// A later run that fails does not undo the success.
	must.Get(client.Send[api.Unit](c.ctx, c.client, api.StartRun.Endpoint, in("migrate"), nil))
	must.Get(client.Get(c.ctx, c.client, api.CancelRun, in("migrate", "run-4")))
	c.await("migrate", api.WorkloadFailed)
	done := must.Get(c.planSet("", stack("2")...))
	equal(t, "changes", done.Changes(), false)
}

func TestAWaitOutlastsControlAndGivesWayToNewerRevisions(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("node")
	c.setSecret("key", "1")
	c.deploy(workload{container: `"env": {"KEY": {"secret": "key"}}`, settings: `"replicas": 0`})
	job := workload{name: "job", top: `"kind": "job"`, settings: `"after": ["db"]`}
	c.deploySet("", job, workload{name: "db", container: `"args": ["wait"]`}, workload{settings: `"after": ["db"], "replicas": 0`})
	c.refused(c.deleteSecret("key", ""), api.Conflict, "web")
	job.container = `"args": ["2"]`
	c.deploy(job)
	node.await(1)
	node.disconnect()
	c.stop()
	c.start()
	node = c.addNode("second")
	equal(t, "runs", c.column("job", func(u api.Unit) string { return u.Key + " " + string(u.State) }), "[run-1 failed run-2 pending]")

	c.deploy(workload{settings: `"after": ["db"], "replicas": 1`})
	equal(t, "the revision of a scale", node.await(1)[0].Revision, 1)
	equal(t, "status", c.get("web").Status.Reason, "revision 2 waits for db")
	must.Get(c.apply(must.Get(client.Call(c.ctx, c.client, api.PlanRollback, in("web"), api.Rollback{}))))
	c.await("web", api.WorkloadReady)

	job.settings = ""
	c.deploy(job)
	node.await(2)
}
