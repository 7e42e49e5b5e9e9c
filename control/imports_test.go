package control_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

// startImport sends an archive, which a node reads to its end. It calls meanwhile before the node says so.
func (a *agent) startImport(volume string, meanwhile func()) (api.Operation, error) {
	c := a.c
	type outcome struct {
		api.Operation
		err error
	}
	answered := make(chan outcome, 1)
	go func() {
		target := in(volume).With("confirm", volume).With("node", a.name()).With("size_mib", "100")
		started, err := client.Send[api.Operation](c.ctx, c.client, api.ImportVolume.Endpoint, target, strings.NewReader("archive"))
		answered <- outcome{started, err}
	}()
	for {
		select {
		case got := <-answered:
			return got.Operation, got.err
		case call := <-a.calls:
			stream := must.Get(a.client.DialStream(c.ctx, link.CallPath+call.ID))
			for channel := api.ChannelInput; channel != api.ChannelInputEnd; {
				var err error
				channel, _, err = stream.Receive(c.ctx)
				c.check(err)
			}
			meanwhile()
			_ = stream.Finish(c.ctx, api.Result{}) // control may hang up first
		}
	}
}

func (a *agent) name() string {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.node.Name
}

// dueOperation waits until the node is to work on a volume.
func (a *agent) dueOperation(volume string) (due link.Operation) {
	a.until(func() bool {
		i := slices.IndexFunc(a.operations, func(o link.Operation) bool { return o.Due && o.Volume.Name == volume })
		if i >= 0 {
			due = a.operations[i]
		}
		return i >= 0
	})
	return due
}

// finish reports that an operation has succeeded, and has left the node with some volumes.
func (a *agent) finish(done link.Operation, volumes ...link.VolumeStatus) {
	statuses := []link.OperationStatus{{ID: done.ID, Finished: true}}
	a.send(link.Report{Storage: &link.Storage{RoomMiB: 1000, Volumes: volumes, Operations: statuses}})
	a.until(func() bool { return !slices.Contains(a.operations, done) })
}

// importVolume gives a node a volume beside its others.
func (a *agent) importVolume(name string, others ...link.VolumeStatus) (api.Operation, link.VolumeStatus) {
	started := must.Get(a.startImport(name, func() {}))
	due := a.dueOperation(name)
	volume := link.VolumeStatus{VolumeRef: due.Volume, SizeMiB: due.SizeMiB}
	a.finish(due, append(others, volume)...)
	return a.c.operation(name, started.Number), volume
}

func (c *cluster) operation(volume string, number int) api.Operation {
	return must.Get(client.Get(c.ctx, c.client, api.GetOperation, in(volume, strconv.Itoa(number))))
}

// runDatabase gives a node one unit of db, with its volume.
func (a *agent) runDatabase() link.VolumeStatus {
	a.store(1000)
	a.c.deploy(database(100, ""))
	volume := volumeStatusOf(a.await(1)[0])
	a.store(900, volume)
	a.c.await("db", api.WorkloadReady)
	return volume
}

func (c *cluster) stopUnit(name, key string) {
	stopped := must.Get(client.Call(c.ctx, c.client, api.StopUnit, in(name, key), api.UnitStop{WaitSeconds: 60}))
	equal(c, "the unit", stopped.State, api.UnitStopped)
}

func (c *cluster) startUnit(name, key string, adopt bool) {
	started := must.Get(client.Call(c.ctx, c.client, api.StartUnit, in(name, key), api.UnitStart{AdoptVolumes: adopt}))
	equal(c, "the unit is stopped", started.State == api.UnitStopped, false)
}

func TestAnImportOverALostVolumeKeepsNothingAndNeedsNoAdoption(t *testing.T) {
	c := newCluster(t)
	first, second := c.addNode("a"), c.addNode("b")
	first.runDatabase()
	second.store(1000)
	imported := func(node *agent) {
		t.Helper()
		done, volume := node.importVolume("db.0.data")
		equal(t, "the error", done.Error, "")
		equal(t, "what is said to be kept", done.KeptVolume+done.KeptSnapshot, "")
		equal(t, "the unit's volume", volumeStatusOf(node.await(1)[0]).ID, volume.ID)
		equal(t, "volumes", c.volumes(), "db.0.data in_use "+node.name()+" 100")
	}
	first.store(1000) // its files are gone
	imported(first)

	first.disconnect()
	lab.Eventually(t, func() error {
		return failure(client.Call(c.ctx, c.client, api.RemoveNode, client.At("a"), api.ForgetNode{Confirm: "a"}))
	})
	imported(second)
}

func TestAnImportedVolumeIsAdoptedOnlyWhenAsked(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	own := node.runDatabase()
	_, one := node.importVolume("db.1.data", own)
	_, two := node.importVolume("db.2.data", own, one)
	_, keyed := node.importVolume("db.alice.data", own, one, two)
	has := func(pods int, volume link.VolumeStatus) {
		t.Helper()
		equal(t, "a pod has "+volume.Name,
			slices.ContainsFunc(node.await(pods), func(p pod) bool { return volumeStatusOf(p).ID == volume.ID }), true)
	}

	c.deploy(database(100, `"replicas": 3`))
	contains(t, c.units("db")[1].Reason, "zero unit start db 1 --adopt-volumes")
	c.refused(failure(client.Call(c.ctx, c.client, api.StartUnit, in("db", "alice"), api.UnitStart{})), api.Conflict, "--adopt-volumes")
	c.startUnit("db", "1", false)
	equal(t, "volumes", c.volumes(),
		"db.0.data in_use a 100; db.1.data orphaned a 100; db.2.data orphaned a 100; db.alice.data orphaned a 100")

	c.startUnit("db", "1", true)
	has(2, one)
	c.startUnit("db", "alice", true)
	has(3, keyed)
	c.deploy(database(100, `"replicas": 3, "adopt_volumes": true`))
	has(4, two)
}

func TestAVolumeIsNotMovedFromUnderItsPod(t *testing.T) {
	c := newCluster(t)
	from, to := c.addNode("a"), c.addNode("b")
	old := from.runDatabase()
	to.store(1000)
	c.refused(failure(to.startImport("db.0.data", func() {})), api.Conflict, "zero unit stop db 0 --wait")

	c.stopUnit("db", "0")
	overtaken := must.Get(to.startImport("db.0.data", func() {
		c.startUnit("db", "0", false)
		from.await(1)
	}))
	contains(t, overtaken.Error, "would stay behind")
	equal(t, "volumes", c.volumes(), "db.0.data in_use a 100")

	c.stopUnit("db", "0")
	done, moved := to.importVolume("db.0.data")
	equal(t, "what is kept", done.KeptVolume, "db.0.data."+old.ID)
	c.startUnit("db", "0", false)
	equal(t, "the unit's volume", volumeStatusOf(to.await(1)[0]).ID, moved.ID)
}
