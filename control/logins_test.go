package control_test

import (
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// The node speaks protocol 1, and finds its login as such an agent does.
func TestARotatedLoginReachesARunningPod(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setSecret("login", "first")
	w := workload{container: `"pull_secret": "login", "env": {"PINNED": {"secret": "login"}}`}
	released := must.Get(c.plan(w))
	released.Spec.Pod.Containers[0].Resolved.PullSecretVersion = 1 // as the first release planned and stored it
	must.Get(c.apply(released))
	id := node.await(1)[0].Pod
	holds := func(revision int, login, variable string) {
		t.Helper()
		node.until(func() bool {
			sent := node.pods[id].revision
			values := map[int]string{}
			for _, secret := range sent.Secrets {
				values[secret.Version] = string(secret.Value)
			}
			return sent.Revision == revision && values[sent.Pod.Containers[0].Resolved.PullSecretVersion] == login && values[1] == variable
		})
	}
	c.setSecret("login", "second")
	holds(1, "second", "first")
	c.refused(c.deleteSecret("login", "2"), api.Conflict, "uses version 2")

	c.setSecret("login", "third")
	c.check(c.deleteSecret("login", "2"))
	must.Get(c.apply(must.Get(client.Call(c.ctx, c.client, api.PlanRollback, in("web"), api.Rollback{Revision: 1}))))
	holds(2, "third", "first")
	equal(t, "pods", node.await(1)[0].Pod, id)
}
