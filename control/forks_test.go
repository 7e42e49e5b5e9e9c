package control_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// newSandboxes has the workload db, whose one unit, kept, has its root on a volume.
func newSandboxes(t *testing.T, principal string) (*cluster, *agent, workload) {
	c := newCluster(t)
	node := c.addNode("a")
	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	node.store(1000)
	w := database(100, `"replicas": 0`)
	w.container, w.pod = `"root": {"volume": "data"}`, w.pod+principal
	c.deploy(w)
	must.Get(client.Call(c.ctx, c.client, api.CreateUnit, in("db"), api.NewUnit{Key: "kept"}))
	node.store(900, volumeStatusOf(node.await(1)[0]))
	return c, node, w
}

func TestWhoeverSteersUnitsDeletesOnlyTheVolumesThatWereMadeToGo(t *testing.T) {
	c, _, _ := newSandboxes(t, `, "principal": {"workloads": ["db"]}`)
	c.deploy(workload{name: "keeper", settings: `"replicas": 0`, pod: `"principal": {"workloads": ["db"], "allow": ["volumes"]}`})
	principal := func(name string) *client.Client {
		return c.withToken(c.newToken(api.NewToken{Name: name, Principal: "default/" + name}).Token)
	}
	withVolumes := func(key string) client.Target { return in("db", key).With("delete_volumes", "true") }
	for key, caller := range map[string]*client.Client{"one": principal("db"), "two": c.withRole(api.Operator, "default").client} {
		expire := api.UnitChange{TTLSeconds: new(1), OnExpiry: api.ExpiryDeletes}
		c.refused(failure(client.Get(c.ctx, caller, api.DeleteUnit, withVolumes("kept"))), api.Forbidden)
		c.refused(failure(client.Call(c.ctx, caller, api.UpdateUnit, in("db", "kept"), expire)), api.Forbidden)
		c.refused(failure(client.Call(c.ctx, caller, api.StartUnit, in("db", "kept"), api.UnitStart{OnExpiry: api.ExpiryDeletes})),
			api.Forbidden)
		must.Get(client.Call(c.ctx, caller, api.CreateUnit, in("db"), api.NewUnit{Key: key, From: "kept", DeleteVolumes: true}))
		must.Get(client.Get(c.ctx, caller, api.DeleteUnit, withVolumes(key)))
	}
	keeper := principal("keeper")
	c.refused(failure(client.Call(c.ctx, keeper, api.CloneVolume, in("db.kept.data"), api.Clone{Name: "web.0.data"})), api.Forbidden)
	must.Get(client.Get(c.ctx, keeper, api.DeleteUnit, withVolumes("kept")))
}

func TestANodeMayPullTheImageThatAKeptRootBeganWith(t *testing.T) {
	c, node, w := newSandboxes(t, "")
	first := node.await(1)[0]
	c.push("web:1", "newer")
	c.deploy(w)
	c.await("db", api.WorkloadReady)
	next := node.await(1)[0]
	beneath := first.revision.Pod.Containers[0].Resolved.Digest
	equal(t, "the revision has another image", next.revision.Pod.Containers[0].Resolved.Digest != beneath, true)
	equal(t, "the root's image", next.Volumes["data"].Image.Digest, beneath)
	equal(t, "its pull", node.pull(beneath), http.StatusOK)
	shown := must.Get(client.Get(c.ctx, c.client, api.GetVolume, in("db.kept.data")))
	equal(t, "the volume names it", strings.HasSuffix(shown.Image, "@"+beneath), true)
}
