package control_test

import (
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// podDiskMiB is what a container with the default limits may write to its layer and its log.
const podDiskMiB = 4096 + 16

func (c *cluster) setCaps(namespace string, caps api.Caps) api.Namespace {
	return must.Get(client.Call(c.ctx, c.client, api.SetCaps, client.At(namespace), api.CapsChange{Caps: caps}))
}

func (c *cluster) use(namespace string) api.Use { return c.setCaps(namespace, api.Caps{}).Use }

func (c *cluster) fit(w workload) string { return must.Get(c.plan(w)).Fit.Reason }

func TestCapsGoByLimitsAndPlansSayWhatDoesNotFit(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setCaps("default", api.Caps{MemoryMiB: new(600), DiskMiB: new(20_000)})
	greedy := workload{name: "greedy", container: `"limits": {"memory_mib": 1000, "memory_reserved_mib": 8}`}
	contains(t, c.fit(greedy), "1000 of the namespace default's cap of 600 MiB of memory")
	contains(t, c.fit(workload{container: `"limits": {"disk_mib": 30000}`}), "MiB of disk")
	contains(t, c.fit(workload{pod: `"scratch": {"tmp": {"size_mib": 30000}}`}), "MiB of disk")
	contains(t, c.fit(workload{settings: `"replicas": 3`}), "768 of")
	contains(t, c.fit(workload{top: `"kind": "job"`, container: greedy.container}), "1000 of")
	c.deploy(greedy)
	contains(t, c.await("greedy", api.WorkloadStalled).Reason, "the pod alone needs 1000")

	var set api.Set
	for _, name := range []string{"a", "b", "c"} {
		decoded, _ := spec.Decode([]byte(workload{name: name}.String()))
		set.Specs = append(set.Specs, decoded)
	}
	contains(t, must.Get(client.Call(c.ctx, c.client, api.PlanSet, client.At(), set)).Fit.Reason, "together", "768 of")

	c.deploy(workload{settings: `"replicas": 2`})
	node.await(2)
	c.await("web", api.WorkloadReady)
	equal(t, "use", c.use("default"), api.Use{Units: 2, MemoryMiB: 512, DiskMiB: 2 * podDiskMiB})
	contains(t, c.fit(workload{container: `"args": ["new"]`, settings: `"replicas": 2`}), "extra pod", "max_unavailable")
	equal(t, "in place", c.fit(workload{container: `"args": ["new"]`, settings: `"replicas": 2, "rollout": {"max_unavailable": 1}`}), "")

	// What one workload gives up goes to another that waits.
	c.deploy(workload{name: "late"})
	contains(t, c.await("late", api.WorkloadStalled).Reason, "which has 88 left")
	c.refused(failure(client.Call(c.ctx, c.client, api.Allocate, in("late"), api.NewAllocation{})), api.Exhausted, "caps")
	c.deploy(workload{settings: `"replicas": 1`})
	c.await("late", api.WorkloadReady)

	change := func(body string) error {
		return failure(client.Send[api.Namespace](c.ctx, c.client, api.SetCaps.Endpoint, in(), strings.NewReader(body)))
	}
	c.refused(change(`{"units": -1}`), api.Invalid, "units")
	c.refused(change(`{"remove": ["cpu"]}`), api.Invalid, "memory_mib")
	c.refused(change(`{"units": 1, "remove": ["units"]}`), api.Invalid, "one or the other")
}

func TestVolumesTheirGrowthAndTheirCopiesCountTowardTheDiskCap(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.store(100_000)
	c.setCaps("default", api.Caps{DiskMiB: new(podDiskMiB + 250)})
	contains(t, c.fit(database(300, "")), "MiB of disk")
	c.deploy(database(100, ""))
	volume := volumeStatusOf(node.await(1)[0])
	node.store(100_000, volume)
	c.await("db", api.WorkloadReady)

	snapshot := func() error {
		return failure(client.Call(c.ctx, c.client, api.SnapshotVolume, in("db.0.data"), api.NewSnapshot{}))
	}
	c.check(snapshot())
	equal(t, "during a snapshot", c.use("default").DiskMiB, podDiskMiB+200)
	node.until(func() bool { return len(node.operations) == 1 })
	done := link.OperationStatus{ID: node.operations[0].ID, Finished: true, Snapshot: "one", SnapshotBytes: 60 << 20}
	node.send(link.Report{Storage: &link.Storage{
		RoomMiB: 100_000, Volumes: []link.VolumeStatus{volume}, Operations: []link.OperationStatus{done},
	}})
	node.settle()
	equal(t, "after it", c.use("default").DiskMiB, podDiskMiB+160)

	c.refused(snapshot(), api.Conflict, "which has 90 left")
	restore := api.Restore{Snapshot: must.Get(client.Get(c.ctx, c.client, api.GetVolume, in("db.0.data"))).Snapshots[0].Name,
		Confirm: "db.0.data"}
	c.refused(failure(client.Call(c.ctx, c.client, api.RestoreVolume, in("db.0.data"), restore)), api.Conflict, "cap")
	c.refused(failure(client.Send[api.Operation](c.ctx, c.client, api.ImportVolume.Endpoint,
		in("other.0.data").With("size_mib", "100").With("confirm", "other.0.data"), strings.NewReader("archive"))), api.Conflict, "cap")

	contains(t, c.fit(database(200, "")), "MiB of disk")
	c.deploy(database(200, ""))
	contains(t, c.await("db", api.WorkloadStalled).Reason, "MiB of disk")
	equal(t, "without a pod", c.use("default"), api.Use{DiskMiB: 160})
	c.stop()
	c.start()
	equal(t, "after a restart", c.use("default"), api.Use{DiskMiB: 160})
}

func TestASharedVolumeGrowsOnlyWithinTheDiskCap(t *testing.T) {
	c := newCluster(t)
	node := c.addWebNode("a")
	node.store(100_000)
	c.setCaps("default", api.Caps{DiskMiB: new(2*podDiskMiB + 150)})
	files := func(sizeMiB int) workload {
		w := database(sizeMiB, "")
		w.top, w.pod = "", strings.Replace(w.pod, `{"size_mib"`, `{"shared": true, "size_mib"`, 1)
		return w
	}
	c.deploy(files(100))
	node.store(100_000, volumeStatusOf(node.await(1)[0]))
	c.await("db", api.WorkloadReady)
	c.deploy(files(10_000))
	contains(t, c.await("db", api.WorkloadStalled).Reason, "MiB of disk")
	equal(t, "the old pod serves on", c.use("default"), api.Use{Units: 1, MemoryMiB: 256, DiskMiB: podDiskMiB + 100})
	c.setCaps("default", api.Caps{DiskMiB: new(2*podDiskMiB + 10_000)})
	c.await("db", api.WorkloadReady)
	equal(t, "grown", c.use("default").DiskMiB, podDiskMiB+10_000)
}
