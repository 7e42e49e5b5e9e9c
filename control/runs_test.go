package control_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/client"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestARunsOwnArgumentsAreCheckedAndKeptFromOldAgentsAndPrincipals(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setSecret("db", "sealed")
	c.deploy(workload{name: "expands", top: `"kind": "cron_job"`, settings: `"schedule": "0 0 29 2 *"`,
		container: `"expand_secrets": true, "env": {"PW": {"secret": "db"}}`})
	replacing := api.NewRun{Override: spec.Override{Env: map[string]string{"PW": "open"}}}
	c.refused(failure(client.Call(c.ctx, c.client, api.StartRun, in("expands"), replacing)), api.Invalid, "expand_secrets")

	c.deploy(workload{top: `"kind": "cron_job"`, settings: `"schedule": "0 0 29 2 *", "concurrency": "allow"`,
		pod: `"principal": {"workloads": ["web"]}`})
	run := func(caller *client.Client, override spec.Override) (api.Unit, error) {
		return client.Call(c.ctx, caller, api.StartRun, in("web"), api.NewRun{Override: override})
	}
	c.refused(failure(run(c.client, spec.Override{Container: "other", Args: []string{"a"}})), api.Invalid, "pod.containers has no")
	c.refused(failure(run(c.client, spec.Override{Container: "main"})), api.Invalid, "args or env")
	c.refused(failure(run(c.client, spec.Override{Args: []string{"a\x00"}})), api.Invalid, "args[0]", "NUL")
	c.refused(failure(run(c.client, spec.Override{Env: map[string]string{"ZAROZ_API_URL": ""}})), api.Invalid, "Zero sets")
	c.refused(failure(run(c.client, spec.Override{Args: []string{strings.Repeat("a", spec.MaxOverrideBytes+1)}})), api.TooLarge, "32 KiB")

	override := spec.Override{Args: []string{"private"}}
	started := must.Get(run(c.client, override))
	contains(t, started.Reason, "too old for a run's own arguments")
	equal(t, "container", started.Run.Override.Container, "main")

	token := must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "outside", Principal: "default/web"}))
	principal := c.withToken(token.Token)
	c.refused(failure(run(principal, override)), api.Forbidden)
	equal(t, "what a principal sees", must.Get(client.Get(c.ctx, principal, api.GetUnit, in("web", started.Key))).Run.Override, nil)

	c.stop()
	node.disconnect()
	c.start()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	equal(t, "arguments after an upgrade", fmt.Sprint(node.await(1)[0].Override.Args), "[private]")
}

func TestARunWithItsOwnArgumentsDoesNotStandForItsJob(t *testing.T) {
	c := newCluster(t)
	node := c.addWebNode("a")
	migrate := workload{name: "migrate", top: `"kind": "job"`}
	c.deploySet("", migrate, workload{settings: `"after": ["migrate"]`})
	node.end(node.await(1)[0], link.Failed, 1)
	c.await("migrate", api.WorkloadFailed)
	dryRun := api.NewRun{Override: spec.Override{Args: []string{"--dry-run"}}}
	key := must.Get(client.Call(c.ctx, c.client, api.StartRun, in("migrate"), dryRun)).Key
	node.end(node.await(1)[0], link.Succeeded, 0)
	node.settle()
	equal(t, "the run", must.Get(client.Get(c.ctx, c.client, api.GetUnit, in("migrate", key))).State, api.UnitSucceeded)
	equal(t, "the job", c.get("migrate").Status.State, api.WorkloadFailed)
	equal(t, "the service still waits", c.get("web").Status.Waiting, true)
}
