package control_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// reportPosition asks for a session as a node that has seen the store at a position.
func (a *agent) reportPosition(seen link.Position) error {
	conn, err := a.client.Dial(a.c.ctx, link.SessionPath+"?"+link.PositionParameter+"="+seen.String())
	if err == nil {
		_ = conn.CloseNow()
	}
	return err
}

func (c *cluster) epoch() int64 {
	return must.Get(client.Get(c.ctx, c.client, api.ListControls, client.At())).Epoch
}

func (c *cluster) review() api.RestoreReview {
	return must.Get(client.Get(c.ctx, c.client, api.GetRestore, client.At()))
}

func (c *cluster) forget(node string) {
	must.Get(client.Call(c.ctx, c.client, api.RemoveNode, client.At(node), api.ForgetNode{Confirm: node}))
}

func TestANodeThatClaimsToBeAheadOfControlIsRefused(t *testing.T) {
	c := newCluster(t)
	c.addNode("a").takeClaims(always)
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
	odd := &agent{c: c, client: must.Get(c.join(c.joinToken().Secret, "odd", newKey()))}
	for _, seen := range []link.Position{{Epoch: c.epoch(), Commits: 1 << 40}, {Epoch: c.epoch() + 1}} {
		c.refused(odd.reportPosition(seen), api.Conflict, "stop one of them")
		equal(t, "held", c.review().Held, false)
	}
	contains(t, fmt.Sprint(c.node("odd").Host.Warnings), "stop one of them")
	equal(t, "the first event", must.Get(c.events("0")).Events[0].Type, unit.EventCreated)
	must.Get(c.allocate("", api.NewAllocation{}))
}

func TestANodesWordDiscardsNothingUntilItIsConfirmed(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a").takeClaims(always)
	volume := node.runDatabase()
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
	ended := must.Get(c.allocate("key", api.NewAllocation{}))
	must.Get(client.Call(c.ctx, c.client, api.ReleaseUnit, in("web", ended.Unit.Key), api.UnitRelease{}))
	c.poll("web", func(w api.Workload, _ error) bool {
		units := c.units("web")
		return len(units) == 1 && units[0].State == api.UnitReady && units[0].Pod != ended.Unit.Pod
	})
	snapshot := must.Get(client.Call(c.ctx, c.client, api.SnapshotVolume, in(volume.Name), api.NewSnapshot{}))
	node.dueOperation(volume.Name)
	events, pods, lacked := must.Get(c.events("0")).Events, c.column("web", byPod), link.Position{Epoch: c.epoch(), Commits: 1 << 40}
	node.disconnect()
	c.restartWith(control.Config{})
	witness := func(name string) {
		c.check((&agent{c: c, client: must.Get(c.join(c.joinToken().Secret, name, newKey()))}).reportPosition(lacked))
	}
	intact := func() {
		t.Helper()
		kept := must.Get(c.events("0")).Events
		equal(t, "the earlier events are kept", reflect.DeepEqual(kept[:len(events)], events), true)
		equal(t, "the snapshot is over", c.operation(volume.Name, snapshot.Number).Finished(), false)
	}

	witness("b")
	witness("c")
	intact()
	c.refused(failure(c.allocate("", api.NewAllocation{})), api.Unavailable, "zero backup confirm")
	c.restartWith(control.Config{})
	equal(t, "witnesses", fmt.Sprint(c.review().Witnesses), "[b c]")
	c.forget("b")
	equal(t, "witnesses", fmt.Sprint(c.review().Witnesses), "[c]")
	c.forget("c")
	equal(t, "held", c.review().Held, false)
	node.connect()
	intact()
	again := must.Get(c.allocate("key", api.NewAllocation{}))
	equal(t, "the key's allocation", again.ID+" "+again.Ended, ended.ID+" api")
	equal(t, "pods", c.column("web", byPod), pods)
	equal(t, "the next revision", c.deploy(workload{container: `"args": ["new"]`}).Revision, 2)

	node.disconnect()
	witness("d")
	intact()
	must.Get(client.Call(c.ctx, c.client, api.ConfirmRestore, client.At(), api.RestoreConfirmation{Digest: c.review().Digest}))
	c.refused(failure(c.events("0")), api.Gone)
	contains(t, c.operation(volume.Name, snapshot.Number).Error, "was restored")
}
