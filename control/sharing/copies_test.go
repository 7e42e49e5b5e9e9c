package sharing_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// withOwn makes a spec stateful, with two volumes for each unit. The first keeps its root.
func withOwn(s spec.Spec) spec.Spec {
	s.Stateful, s.Pod.Volumes["root"], s.Pod.Volumes["work"] = true, spec.Volume{SizeMiB: 16}, spec.Volume{SizeMiB: 32}
	c := &s.Pod.Containers[0]
	c.Root, c.Mounts = &spec.Root{Volume: "root"}, append(c.Mounts, spec.Mount{Volume: "work", Path: "/work"})
	return s
}

func (c *cluster) startMove(volume, node string) (o volumeops.Operation, err error) {
	err = c.Do(func(tx *state.Tx) (err error) {
		o, _, err = volumeops.Request{Namespace: spec.DefaultNamespace, Name: volume}.Move(tx, node)
		return err
	})
	return o, err
}

// moveUntilInstall takes the mover's steps. The new node has yet to hear of the last.
func (c *cluster) moveUntilInstall(volume, node string) {
	c.t.Helper()
	o, err := c.startMove(volume, node)
	must.Do(c.t, err)
	moving := func(tx *state.Tx) []*state.Volume { return volumeops.Moving(tx.View, o.Node, o.Order.Group) }
	must.Do(c.t, c.Do(func(tx *state.Tx) error { return volumeops.StopForMove(tx, moving(tx)) }))
	c.settle()
	must.Do(c.t, c.Do(func(tx *state.Tx) error { return volumeops.InstallMove(tx, moving(tx), nil) }))
}

func (c *cluster) restart(nodes ...string) {
	c.Restart()
	for _, name := range nodes {
		c.connect(name)
	}
}

func TestAMoveThatWasCopiedWholeEndsThroughRestartsOrGoesBackWithItsNode(t *testing.T) {
	c := newCluster(t)
	c.apply(withOwn(service("db", 1, "files")))
	c.apply(service("web", 1, "db.files"))
	const volumes, all = "db.0.root=16 db.0.work=32 db.files=100", "[db.0.root=16 db.0.work=32 db.files=100 db:1 web:1]"
	c.has("a" + all)

	c.moveUntilInstall("db.0.work", "b")
	c.restart("a", "c")
	c.has("a[" + volumes + "]")
	must.Do(t, c.EndSession("a", true))
	c.connect("b")
	c.has("b" + all)
	c.restart("a", "b", "c")
	if left := c.nodes["a"].volumes; len(left) > 0 || state.Volumes.Len(c.View()) != 3 {
		t.Errorf("the old node has %v, and control %d volumes", left, state.Volumes.Len(c.View()))
	}

	c.moveUntilInstall("db.files", "c")
	must.Do(t, c.EndSession("c", true))
	c.Advance(time.Hour)
	c.restart("a", "b")
	c.Advance(time.Hour)
	must.Do(t, c.Do(func(tx *state.Tx) error { return commands.ForgetNode(tx, state.Nodes.Get(tx, "c")) }))
	c.settle()
	c.has("b" + all)
}

func TestAMoveIsRefusedWhereItsPodsCouldNotRunOrWouldBeSplit(t *testing.T) {
	c := newCluster(t)
	c.apply(withOwn(service("db", 1, "files")))
	c.apply(on("a", service("web", 1, "db.files")))
	refused := func(node string, why ...string) {
		t.Helper()
		_, err := c.startMove("db.files", node)
		c.says(fmt.Sprint(err), why...)
	}
	refused("b", "web cannot run on the node b", "lacks the labels")
	refused("", "no other node can take")
	c.apply(service("web", 1, "db.files"))
	c.nodes["b"].roomMiB = 147
	c.settle()
	refused("b", "needs 148 MiB")

	o, err := c.startMove("db.files", "")
	must.Do(t, err)
	c.says(o.Node, "c")
	c.apply(withOwn(service("db", 2, "files")))
	err = c.Do(func(tx *state.Tx) error {
		return volumeops.StopForMove(tx, volumeops.Moving(tx.View, o.Node, o.Order.Group))
	})
	c.says(fmt.Sprint(err), "db.1.root was made during the move")
}

func (c *cluster) create(in api.NewUnit) error {
	defer c.settle()
	return c.Do(func(tx *state.Tx) error {
		_, err := commands.CreateUnit(tx, state.Workloads.Get(tx, c.workload("box").Key), in, "")
		return err
	})
}

func (c *cluster) deleteUnit(key string) {
	must.Do(c.t, c.Do(func(tx *state.Tx) error { return commands.DeleteUnit(tx, tx.FindUnit(c.workload("box"), key), nil) }))
	c.settle()
}

func TestAForkKeepsItsSourceUntilCopiedAndNeverStartsEmpty(t *testing.T) {
	c := newCluster(t)
	c.apply(withOwn(service("box", 0)))
	must.Do(t, c.create(api.NewUnit{Key: "new", Stopped: true}))
	c.says(fmt.Sprint(c.create(api.NewUnit{Key: "y", From: "new"})), "no volumes of its own")
	must.Do(t, c.create(api.NewUnit{Key: "x", DeleteVolumes: true}))

	c.nodes["a"].full = true
	must.Do(t, c.create(api.NewUnit{Key: "failed", From: "x"}))
	c.restart("a", "b", "c")
	shown := status.Unit(c.View(), c.View().FindUnit(c.workload("box"), "failed"))
	c.says(string(shown.State)+": "+shown.Reason, "failed: the volumes of x were not copied: the disk is full")
	c.has("a[box.x.root=16 box.x.work=32 box:1]")

	c.nodes["a"].full, c.nodes["a"].slow = false, true
	must.Do(t, c.create(api.NewUnit{Key: "y", From: "x", DeleteVolumes: true}))
	c.deleteUnit("x")
	c.has("a[box.x.root=16 box.x.work=32 box.y.root=0 box.y.work=0]")
	c.nodes["a"].slow = false
	c.settle()
	c.has("a[box.y.root=16 box.y.work=32 box:1]")

	// A key is free at once, and its next unit waits for the old volumes to go.
	must.Do(t, c.Do(func(tx *state.Tx) error { return commands.StopUnit(tx, tx.FindUnit(c.workload("box"), "y"), nil) }))
	c.settle()
	old := state.Volumes.Get(c.View(), "default/box.y.root").ID
	must.Do(t, c.EndSession("a", true))
	c.deleteUnit("y")
	must.Do(t, c.create(api.NewUnit{Key: "y"}))
	c.connect("a")
	if made := state.Volumes.Get(c.View(), "default/box.y.root"); made == nil || made.ID == old || c.nodes["a"].volumes[old].ID != "" {
		t.Errorf("the key's next unit has %+v, after %s", made, old)
	}
	if next := c.View().NextOperation("default/box.x.root"); next != 1 {
		t.Errorf("a deleted sandbox has left %d operations", next-1)
	}
}

func TestControlKeepsTheImageOfARootThatOutlivesItsWorkload(t *testing.T) {
	c := newCluster(t)
	c.apply(withOwn(service("box", 1)))
	images := func() int {
		c.Must(commands.SweepImages)
		return state.Images.Len(c.View())
	}
	c.Must(func(tx *state.Tx) {
		for _, tag := range state.Tags.List(tx, "") {
			must.Do(t, commands.DeleteImage(tx, tag.Namespace, tag.Name))
		}
		tx.UpdateWorkload(c.workload("box").Key, func(w *record.Workload) { w.Deleting = true })
	})
	c.settle()
	c.has("a[box.0.root=16 box.0.work=32]")
	kept := images()
	must.Do(t, c.operate("box.0.root", volumeops.Request.Delete))
	if left := images(); c.workload("box") != nil || kept != 1 || left != 0 {
		t.Errorf("control had %d images with the root, and has %d without", kept, left)
	}
}

func TestARootIsOnAVolumeOfItsOwn(t *testing.T) {
	c := newCluster(t)
	for why, change := range map[string]func(*spec.Pod){
		"pod.volumes":           func(p *spec.Pod) { p.Containers[0].Root.Volume = "absent" },
		"belongs to one unit":   func(p *spec.Pod) { p.Containers[0].Root.Volume = "files" },
		"cannot be mounted too": func(p *spec.Pod) { p.Containers[0].Root.Volume = "work" },
		"a volume of its own": func(p *spec.Pod) {
			p.Containers = append(p.Containers, spec.Container{Name: "other", Image: p.Containers[0].Image, Root: p.Containers[0].Root})
		},
	} {
		s := withOwn(service("box", 0, "files"))
		change(&s.Pod)
		c.says(fmt.Sprint(s.Check()), "root.volume", why)
	}
}
