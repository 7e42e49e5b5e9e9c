package control_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func (c *cluster) column(name string, field func(api.Unit) string) string {
	var values []string
	for _, u := range c.units(name) {
		values = append(values, field(u))
	}
	slices.Sort(values)
	return fmt.Sprint(values)
}

func byKey(u api.Unit) string  { return u.Key }
func byID(u api.Unit) string   { return u.ID }
func byPod(u api.Unit) string  { return u.Pod }
func byNode(u api.Unit) string { return u.Node }

func TestServiceFromApplyToDelete(t *testing.T) {
	c := newCluster(t)
	w := workload{pod: `"listens": [{"name": "http", "port": 80}]`, settings: `"replicas": 3`}
	c.deploy(w)
	contains(t, c.await("web", api.WorkloadStalled).Reason, "no node has joined")
	node := c.addNode("a")
	equal(t, "status", c.await("web", api.WorkloadReady), api.Status{State: api.WorkloadReady, Wanted: 3, Ready: 3, Updated: 3, Units: 3})
	equal(t, "port", c.units("web")[0].Ports[0], api.Port{Name: "http", Protocol: "tcp", Host: "10.208.0.2", Port: 80})
	equal(t, "reserved", must.Get(client.Get(c.ctx, c.client, api.ListNodes, client.At())).Nodes[0].ReservedMemoryMiB, 768)

	oldest := c.units("web")[0].Pod
	w.settings = `"replicas": 1`
	equal(t, "effect", must.Get(c.plan(w)).Effect.Summary, "changes settings; nothing restarts; scales from 3 to 1")
	equal(t, "applied", c.deploy(w), api.Applied{Revision: 1, SettingsVersion: 2})
	c.await("web", api.WorkloadReady)
	equal(t, "the pod that stays", c.column("web", byPod), "["+oldest+"]")

	equal(t, "restarted", must.Get(client.Get(c.ctx, c.client, api.RestartWorkload, in("web"))).Revision, 1)
	c.await("web", api.WorkloadReady)
	if c.units("web")[0].Pod == oldest {
		t.Fatal("a restart left the pod in place")
	}
	c.remove("web")
	node.until(func() bool { return len(node.pods) == 0 })
	contains(t, node.received.String(), `"stop":"scale_down"`, `"stop":"restart"`, `"stop":"delete"`)
}

func TestStalledRolloutKeepsServingAndIsSuperseded(t *testing.T) {
	c := newCluster(t)
	c.addNode("a")
	c.deploy(workload{settings: `"replicas": 3`})
	c.await("web", api.WorkloadReady)
	broken := workload{container: `"args": ["crash"]`}
	equal(t, "pods replaced", must.Get(c.plan(broken)).Effect.PodsReplaced, 3)
	c.deploy(broken)
	stalled := c.await("web", api.WorkloadStalled)
	contains(t, stalled.Reason, "keeps exiting with code 3")
	equal(t, "ready and all units", [2]int{stalled.Ready, stalled.Units}, [2]int{3, 4})

	c.deploy(workload{container: `"args": ["wait"]`, settings: `"rollout": {"stall_seconds": 1}`})
	contains(t, c.await("web", api.WorkloadStalled).Reason, "not ready after 1 s")
	c.deploy(workload{container: `"args": ["fixed"]`})
	equal(t, "updated", c.await("web", api.WorkloadReady).Updated, 3)
}

func TestFilesAloneChangeInPlace(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	for action, replaced := range map[string]int{"signal": 0, "none": 0, "restart": 1} {
		with := func(text string) workload {
			return workload{name: action, pod: fmt.Sprintf(`"on_config_change": {"action": %q}, "files": {"c": {"f": {"text": %q}}}`,
				action, text)}
		}
		c.deploy(with("old"))
		c.await(action, api.WorkloadReady)
		before := c.column(action, byPod)
		equal(t, action+" replaces", must.Get(c.plan(with("new"))).Effect.PodsReplaced, replaced)
		c.deploy(with("new"))
		c.await(action, api.WorkloadReady)
		equal(t, action+" keeps the pod", c.column(action, byPod) == before, replaced == 0)
		equal(t, "revision", c.units(action)[0].Revision, 2)
		equal(t, "text", *node.await(1)[0].revision.Pod.Files["c"]["f"].Text, "new")
		c.remove(action)
	}
}

func TestEndedServicePods(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{pod: `"restart": "never"`})
	first := node.await(1)[0]
	node.end(first, link.Stopped, 0)
	second := node.await(1)[0]
	equal(t, "unit after a reboot", second.UnitID, first.UnitID)

	node.end(second, link.Failed, 3)
	contains(t, c.await("web", api.WorkloadStalled).Reason, "main ended")
	equal(t, "state", c.units("web")[0].State, api.UnitFailed)
	equal(t, "pod kept for its logs", c.units("web")[0].Pod, second.Pod)

	must.Get(client.Get(c.ctx, c.client, api.RestartWorkload, in("web")))
	node.end(node.await(1)[0], link.Succeeded, 0)
	c.await("web", api.WorkloadSucceeded)
}

func TestStatefulUnitsKeepTheirIdentity(t *testing.T) {
	c := newCluster(t)
	c.addNode("a")
	c.deploy(workload{top: `"stateful": true`, settings: `"replicas": 3`})
	c.await("web", api.WorkloadReady)
	ids := c.column("web", byID)
	c.deploy(workload{top: `"stateful": true`, container: `"args": ["new"]`})
	equal(t, "updated", c.await("web", api.WorkloadReady).Updated, 3)
	equal(t, "ids", c.column("web", byID), ids)
	c.deploy(workload{top: `"stateful": true`, container: `"args": ["new"]`, settings: `"replicas": 2`})
	c.await("web", api.WorkloadReady)
	equal(t, "keys", c.column("web", byKey), "[0 1]")
}

func TestLabelsSpreadAndDaemons(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{name: "logs", top: `"kind": "daemon"`, settings: `"nodes": {"disk": "ssd"}`})
	c.addNode("a", "zone", "east", "disk", "ssd")
	c.addNode("b", "zone", "east", "disk", "ssd")
	west := c.addNode("c", "zone", "west")
	c.await("logs", api.WorkloadReady)
	equal(t, "daemon", c.column("logs", byNode), "[a b]")
	c.label("a", "zone", "east")
	c.label("c", "zone", "west", "disk", "ssd")
	c.await("logs", api.WorkloadReady)
	equal(t, "daemon after relabelling", c.column("logs", byNode), "[b c]")
	west.until(func() bool { return west.node.Labels["disk"] == "ssd" })

	c.deploy(workload{settings: `"replicas": 4, "spread": ["zone"]`})
	equal(t, "spread", c.column("web", byNode), "[a b c c]")
	c.await("web", api.WorkloadReady)
	c.deploy(workload{settings: `"replicas": 2, "spread": ["zone"]`})
	c.await("web", api.WorkloadReady)
	equal(t, "spread after scaling down", c.column("web", byNode), "[a c]")
	c.deploy(workload{name: "picky", settings: `"replicas": 2, "nodes": {"zone": "west"}`})
	equal(t, "chosen nodes", c.column("picky", byNode), "[c c]")
}

func TestWaitingUnitTakesFreedRoom(t *testing.T) {
	c := newCluster(t)
	c.addNode("a")
	c.deploy(workload{name: "large", container: `"limits": {"memory_mib": 4000}`})
	c.deploy(workload{})
	contains(t, c.await("web", api.WorkloadStalled).Reason, "needs 256 MiB", "96 MiB free", "add a node")
	equal(t, "state", c.units("web")[0].State, api.UnitPending)
	c.remove("large")
	c.await("web", api.WorkloadReady)
}

func TestJobRunsRetriesAndKeepsItsResults(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	job := workload{top: `"kind": "job"`, settings: `"retries": 1, "keep_runs": 2`}
	equal(t, "run", c.deploy(job).Run, "run-1")
	equal(t, "run of an unchanged apply", c.deploy(job).Run, "")
	node.end(node.await(1)[0], link.Failed, 3)
	node.end(node.await(1)[0], link.Failed, 4)
	contains(t, c.await("web", api.WorkloadFailed).Reason, "all 2 attempts failed")
	equal(t, "exit code", *c.units("web")[0].Run.ExitCode, 4)

	run := func() api.Unit { return must.Get(client.Call(c.ctx, c.client, api.StartRun, in("web"), api.NewRun{})) }
	unseen := run()
	node.end(node.await(1)[0], link.Failed, api.ExitUnknown)
	unseen = must.Get(client.Get(c.ctx, c.client, api.GetUnit, in("web", unseen.Key)))
	equal(t, "attempts", unseen.Run.Attempts, 1)
	contains(t, unseen.Reason, "not tried again")

	run()
	node.end(node.await(1)[0], link.Succeeded, 0)
	c.await("web", api.WorkloadSucceeded)
	equal(t, "kept runs", c.column("web", byKey), "[run-2 run-3]")
	node.until(func() bool { return len(node.pods) == 2 })
	plan := must.Get(client.Call(c.ctx, c.client, api.PlanRollback, in("web"), api.Rollback{Revision: 1}))
	equal(t, "rollback", must.Get(c.apply(plan)), api.Applied{Revision: 2, SettingsVersion: 1})

	job.settings = `"retries": 5, "timeout_seconds": 1`
	c.deploy(job)
	run()
	contains(t, c.await("web", api.WorkloadFailed).Reason, "timed out after 1 s")
}

func TestRestartOfControlKeepsEverything(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a", "zone", "east")
	c.setSecret("db", "kept")
	c.deploy(workload{name: "job", top: `"kind": "job"`})
	node.end(node.await(1)[0], link.Succeeded, 0)
	c.deploy(workload{settings: `"replicas": 3`})
	c.await("web", api.WorkloadReady)
	c.deploy(workload{container: `"args": ["crash"], "env": {"DB": {"secret": "db"}}`})
	c.await("web", api.WorkloadStalled)
	config, pods, told := c.config, c.column("web", byPod), node.node

	c.stop()
	node.disconnect()
	c.start()
	equal(t, "client file", fmt.Sprint(c.config), fmt.Sprint(config))
	equal(t, "pods while the node is away", c.column("web", byPod), pods)
	equal(t, "job", c.get("job").Status.State, api.WorkloadSucceeded)

	delete(node.pods, c.units("job")[0].Pod) // a node that has lost its record must not run the job again
	node.everSent = 0
	node.connect()
	equal(t, "ready", c.await("web", api.WorkloadStalled).Ready, 3)
	equal(t, "pods", c.column("web", byPod), pods)
	for _, p := range node.await(4) {
		equal(t, "live workload", p.Workload, "web")
		if p.Revision == 2 {
			equal(t, "secret", string(p.revision.Secrets[0].Value), "kept")
		}
	}
	equal(t, "pods that were news", node.everSent, 1)
	equal(t, "node", fmt.Sprint(node.node), fmt.Sprint(told))
}
