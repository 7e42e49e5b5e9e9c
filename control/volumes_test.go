package control_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func database(sizeMiB int, settings string) workload {
	return workload{
		name: "db", top: `"stateful": true`, settings: settings,
		container: `"mounts": [{"volume": "data", "path": "/data"}]`, pod: fmt.Sprintf(`"volumes": {"data": {"size_mib": %d}}`, sizeMiB),
	}
}

// store reports the node's room and volumes, and waits until control has them.
func (a *agent) store(roomMiB int, volumes ...link.VolumeStatus) {
	a.send(link.Report{Storage: &link.Storage{RoomMiB: roomMiB, Volumes: volumes}})
	a.settle()
}

// volumeStatusOf is a pod's volume, as its node would report it.
func volumeStatusOf(p pod) link.VolumeStatus {
	return link.VolumeStatus{VolumeRef: p.Volumes["data"].VolumeRef, SizeMiB: p.revision.Pod.Volumes["data"].SizeMiB}
}

func (c *cluster) volumes() string {
	var lines []string
	for _, v := range must.Get(client.Get(c.ctx, c.client, api.ListVolumes, in())).Volumes {
		lines = append(lines, fmt.Sprint(v.Name, " ", v.State, " ", v.Node, " ", v.SizeMiB))
	}
	return strings.Join(lines, "; ")
}

func TestVolumesGoWhereThereIsDiskAndTieTheirUnits(t *testing.T) {
	c := newCluster(t)
	c.push("web:1", "one")
	small, large := c.addNode("a"), c.addNode("b")
	small.store(50)
	large.store(250)
	contains(t, must.Get(c.plan(database(100, `"replicas": 3`))).Fit.Reason, "unit 2", "100 MiB more disk", "50 MiB to spare")
	c.deploy(database(100, `"replicas": 3`))
	pods := large.await(2)
	contains(t, c.await("db", api.WorkloadStalled).Reason, "unit 2", "100 MiB more disk")
	large.store(50, volumeStatusOf(pods[0]), volumeStatusOf(pods[1]))
	small.store(1000)
	small.store(900, volumeStatusOf(small.await(1)[0]))
	c.await("db", api.WorkloadReady)
	equal(t, "volumes", c.volumes(), "db.0.data in_use b 100; db.1.data in_use b 100; db.2.data in_use a 100")

	// There is room for this on the other node alone, where the data is not.
	c.deploy(database(400, `"replicas": 2`))
	contains(t, c.await("db", api.WorkloadStalled).Reason, "300 MiB more disk, and the node b")
	c.refused(failure(c.plan(database(64, ""))), api.Invalid, "at least 100")
	rollback := must.Get(client.Call(c.ctx, c.client, api.PlanRollback, in("db"), api.Rollback{}))
	equal(t, "a size that was never reserved, after a rollback", rollback.Spec.Pod.Volumes["data"].SizeMiB, 100)
	must.Get(c.apply(rollback))
	c.await("db", api.WorkloadReady)
	equal(t, "nodes", c.column("db", byNode), "[b b]")
	equal(t, "the replaced pod is told that its volume exists",
		slices.ContainsFunc(large.await(2), func(p pod) bool { return p.Volumes["data"].Exists }), true)
}

func TestAnApplyCannotInheritWhatItsPlanDidNotSee(t *testing.T) {
	c := newCluster(t)
	c.push("web:1", "one")
	node := c.addNode("a")
	node.store(1000)
	early := must.Get(c.plan(database(100, "")))
	c.deploy(database(100, ""))
	node.await(1)
	c.remove("db")
	equal(t, "a volume that was never made", c.volumes(), "")

	c.deploy(database(100, ""))
	node.store(900, volumeStatusOf(node.await(1)[0]))
	c.remove("db")
	c.refused(failure(c.apply(early)), api.Invalid, "adopt_volumes")
	c.refused(failure(c.plan(database(50, `"adopt_volumes": true`))), api.Invalid, "at least 100")
	c.refused(failure(c.plan(workload{name: "db", settings: `"adopt_volumes": true`})), api.Invalid, "stateful")
	c.refused(failure(c.plan(workload{pod: `"volumes": {"data": {"size_mib": 16}}`})), api.Invalid, "only a stateful workload")
	equal(t, "volumes", c.volumes(), "db.0.data orphaned a 100")
}

func TestANodeSpeaksOnlyOfItsOwnVolumes(t *testing.T) {
	c := newCluster(t)
	c.push("web:1", "one")
	own, other := c.addNode("a"), c.addNode("b")
	own.store(1000)
	c.deploy(database(100, ""))
	volume := volumeStatusOf(own.await(1)[0])
	own.store(900, volume)
	must.Get(client.Call(c.ctx, c.client, api.SnapshotVolume, in("db.0.data"), api.NewSnapshot{}))
	c.refused(failure(client.Call(c.ctx, c.client, api.SnapshotVolume, in("db.0.data"), api.NewSnapshot{})), api.Conflict, "busy")

	volume.SizeMiB = 500
	unknown := link.VolumeStatus{VolumeRef: link.VolumeRef{ID: "found", Namespace: "default", Name: "db.1.data"}, SizeMiB: 16}
	other.store(1000, volume, unknown)
	equal(t, "volumes", c.volumes(), "db.0.data in_use a 100; db.1.data.found orphaned b 16")
	c.deploy(database(100, `"replicas": 2, "adopt_volumes": true`))
	equal(t, "the volume of a new unit", volumeStatusOf(other.await(1)[0]).ID != unknown.ID, true)

	// A restore while it was set aside has given it that name on its node.
	other.store(1000, link.VolumeStatus{VolumeRef: link.VolumeRef{ID: "aside", Namespace: "default", Name: "db.2.data.aside"}, SizeMiB: 16})
	contains(t, c.volumes(), "db.2.data.aside orphaned b 16")
}

func TestASetMakesAndRemovesASharedVolumeWithItsUsers(t *testing.T) {
	c := newCluster(t)
	c.push("web:1", "one")
	seedImage := c.push("seed:1", "two")
	old, node := c.addNode("a"), c.addNode("b")
	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	old.store(1000)
	node.store(1000)
	owner := workload{name: "site", settings: `"replicas": 0`, container: `"pull_secret": "login"`,
		pod: `"volumes": {"files": {"size_mib": 16, "shared": true}}`}
	user := workload{name: "proxy", container: `"mounts": [{"volume": "files", "workload": "site", "path": "/files"}]`}
	c.setSecret("login", "{}")
	c.deploySet("", user, owner)
	given := node.await(1)[0]
	equal(t, "the login that the seed's pull needs", given.revision.Secrets[0].Name, "login")

	equal(t, "the pull of an image that no pod needs", node.pull(seedImage), http.StatusForbidden)
	must.Get(c.apply(must.Get(c.planText("site", strings.Replace(owner.String(), "web:1", "seed:1", 1)))))
	equal(t, "the pull of the seed's image", node.pull(seedImage), http.StatusOK)
	node.store(900, link.VolumeStatus{VolumeRef: given.Volumes["site.files"].VolumeRef, SizeMiB: 16})

	bare, other := workload{name: "site"}, workload{name: "other"}
	c.refused(failure(c.planSet("default", user)), api.Invalid, "pruning deletes it")
	c.refused(failure(c.planSet("", bare)), api.Invalid, "site.files is mounted by proxy")
	must.Get(c.planSet("", bare, workload{name: "proxy"}))
	must.Get(c.planSet("default", bare))
	c.deploy(other)
	pruning := must.Get(c.planSet("default", other))
	user.name = "late"
	c.deploy(user)
	c.refused(failure(c.applySet(pruning)), api.Conflict, "site.files is mounted by late;")
	c.deploySet("default", other)
	c.poll("site", func(_ api.Workload, err error) bool { return api.Is(err, api.NotFound) })
	equal(t, "volumes", c.volumes(), "site.files orphaned b 16")
}
