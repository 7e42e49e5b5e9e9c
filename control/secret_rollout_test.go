package control_test

import (
	"fmt"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func (c *cluster) planSecret(name string) (api.SetPlan, error) {
	return client.Get(c.ctx, c.client, api.PlanSecret, in(name))
}

func TestASecretsRolloutChangesNothingElse(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setSecret("db", "one")
	c.setSecret("other", "one")
	const uses = `"env": {"DB": {"secret": "db"}, "OTHER": {"secret": "other"}}`
	migrate := workload{name: "migrate", top: `"kind": "job"`, container: uses}
	c.deploy(migrate)
	node.end(node.await(1)[0], link.Succeeded, 0)
	c.await("migrate", api.WorkloadSucceeded)
	c.deploy(workload{name: "bystander", container: `"env": {"OTHER": {"secret": "other"}}`, settings: `"replicas": 0`})
	// It is stored as the first release planned it, without default_readiness.
	first := must.Get(c.plan(workload{container: uses, settings: `"replicas": 2, "after": ["migrate"]`,
		pod: `"listens": [{"name": "http", "port": 80}], "files": {"conf": {"key": {"secret": "db"}}}`}))
	first.Spec.Pod.DefaultReadiness = ""
	must.Get(c.apply(first))
	c.await("web", api.WorkloadReady)
	equal(t, "plans before a new version", len(must.Get(c.planSecret("db")).Plans), 0)
	c.refused(failure(c.planSecret("absent")), api.NotFound)

	c.push("web:1", "moved")
	c.setSecret("other", "two")
	c.setSecret("db", "a\x00b")
	c.refused(failure(c.planSecret("db")), api.Invalid, "web.pod.containers[0].env.DB", "NUL")
	c.setSecret("db", "three")
	plan := must.Get(c.planSecret("db"))
	equal(t, "plans", len(plan.Plans), 2)
	equal(t, "the job's changes", changes(plan.Plans[0]), "pod.containers[0].env.DB.version: 1 > 3")
	equal(t, "the service's changes", changes(plan.Plans[1]), "pod.containers[0].env.DB.version: 1 > 3\npod.files.conf.key.version: 1 > 3")

	edited := plan.Plans[0].Apply()
	edited.Spec.Pod.ShmMiB++
	c.refused(failure(client.Call(c.ctx, c.client, api.ApplyWorkload, in("migrate"), edited)), api.Invalid, "skip_run")
	equal(t, "the job's run", must.Get(c.applySet(plan)).Applied[0].Run, "")
	equal(t, "the service waits for the job", c.get("web").Status.Waiting, false)
	stored := api.Set{Specs: []spec.Spec{c.get("migrate").Spec}}
	again := must.Get(client.Call(c.ctx, c.client, api.PlanSet, client.At(), stored))
	equal(t, "a folder runs the job again", again.Changes(), false)

	restarted := must.Get(client.Get(c.ctx, c.client, api.RestartWorkload, in("web")))
	equal(t, "what a restart keeps", fmt.Sprint(restarted.OldSecrets), "[{other 1 2}]")
}

func TestAMigrationThatIsUnderWayCountsThroughASecretsRollout(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setSecret("db", "one")
	const uses = `"env": {"DB": {"secret": "db"}}`
	stack := []workload{
		{name: "migrate", top: `"kind": "job"`, container: uses},
		{name: "web", container: uses, settings: `"after": ["migrate"]`},
	}
	c.deploySet("", stack...)
	run := node.await(1)[0]
	for _, value := range []string{"two", "three"} {
		c.setSecret("db", value)
		must.Get(c.applySet(must.Get(c.planSecret("db"))))
	}
	equal(t, "the service's state meanwhile", c.get("web").Status.State, api.WorkloadProgressing)
	node.end(run, link.Succeeded, 0)
	c.await("web", api.WorkloadReady)
	again := must.Get(c.planSet("", stack...))
	equal(t, "the folder runs the migration again", again.Changes(), false)

	stack[0].container += `, "args": ["next"]`
	stack[1].container += `, "args": ["next"]`
	c.deploySet("", stack...)
	equal(t, "the next release waits for its own migration", c.get("web").Status.Waiting, true)
}

func TestOldPodsKeepASecretOutdatedWhileTheirRolloutWaits(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setSecret("db", "one")
	stack := []workload{
		{name: "migrate", top: `"kind": "job"`},
		{name: "web", container: `"env": {"DB": {"secret": "db"}}`, settings: `"after": ["migrate"]`},
	}
	c.deploySet("", stack...)
	node.end(node.await(1)[0], link.Succeeded, 0)
	c.await("web", api.WorkloadReady)
	stack[0].container = `"args": ["next"]`
	c.setSecret("db", "two")
	c.deploySet("", stack...)

	listed := must.Get(client.Get(c.ctx, c.client, api.ListSecrets, in())).Secrets[0]
	equal(t, "the secret's uses", fmt.Sprint(listed.UsedBy), "[{web 2 false} {web 1 true}]")
	plan := must.Get(c.planSecret("db"))
	equal(t, "plans", len(plan.Plans), 1)
	equal(t, "changes", plan.Changes(), false)
	equal(t, "the warning", fmt.Sprint(plan.Plans[0].Warnings),
		"[pods of web still have an older version of db, until the rollout of its revision 2 has replaced them]")
}

func TestMigrationsOfTwoReleasesDoNotOverlap(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	release := func(version string) {
		args := `"args": ["` + version + `"]`
		c.deploySet("", workload{name: "migrate", top: `"kind": "job"`, container: args},
			workload{name: "web", container: args, settings: `"after": ["migrate"]`})
	}
	release("1")
	first := node.await(1)[0]
	release("2")
	equal(t, "the second run meanwhile", c.units("migrate")[1].Reason, "waiting for the run run-1, of an earlier revision, to end")
	node.end(first, link.Succeeded, 0)
	c.poll("migrate", func(api.Workload, error) bool { return c.units("migrate")[1].Pod != "" })
}
