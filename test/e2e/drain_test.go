package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// onlyFrom waits until a run of new connections is answered by one Actor alone.
func onlyFrom(t *testing.T, client *lab.Pod, host string, actor api.Unit) {
	t.Helper()
	answeredBy(t, func(ctx context.Context, url string) (string, error) {
		key, err := client.Get(ctx, url)
		return "-" + key + "\n", err
	}, "http://"+host+":8080/", "", actor)
}

// echoed requires that a UDP flow is answered, and by one Actor.
func echoed(t *testing.T, what string, flow net.Conn, actor api.Unit) {
	t.Helper()
	answer, n := make([]byte, 64), 0
	lab.Eventually(t, func() (err error) {
		_, _ = flow.Write([]byte("who"))
		_ = flow.SetReadDeadline(time.Now().Add(time.Second))
		n, err = flow.Read(answer)
		return err
	})
	equal(t, what, string(answer[:n]), actor.Key)
}

func TestUnitsOnThreeNodes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.ClusterOptions{ControlFlags: []string{"--silent-after", "3s", "--abandoned-after", "3s"}})
	c.Push(lab.Actor(t))
	arena := func(version int) string {
		spec := actors("arena", `"ready"`, version, `"pool": {"ready": 1, "max": 3}, "nodes": {"role": "back"}`)
		return strings.Replace(spec, `"protocol": "udp"`, `"protocol": "udp", "public": {"per_unit": true}`, 1)
	}
	free := func(besides api.Unit) api.Unit {
		return c.WaitUnit("arena", "to have another free unit", func(u api.Unit) bool {
			return u.State == api.UnitReady && u.Allocation == nil && !u.Keyed && u.ID != besides.ID
		})
	}
	match := serve(c.Zero, "arena", arena(1))[0]
	lobby := serve(c.Zero, "lobby", with(workload("lobby", shell("c", stay), `"principal": {"workloads": ["arena"]}`,
		`"connects": [{"workload": "arena", "port": "http"}, {"workload": "arena", "port": "game"}]`), onFront))[0]
	client, home := c.Pod(lobby), c.NodeOf(match)
	flow, err := client.Dial(t.Context(), "udp", "arena:7777")
	if err != nil {
		t.Fatal(err)
	}
	defer flow.Close()
	echoed(t, "a balanced flow", flow, match)

	var held api.Allocation
	if err := json.Unmarshal([]byte(output(t, c.Zero, "lobby", lobby,
		`wget -qO- --post-data {} --header "Authorization: Bearer $(cat /zaroz/credentials/token)" \
		$ZAROZ_API_URL/v1/namespaces/default/workloads/arena/allocations`)), &held); err != nil {
		t.Fatal(err)
	}
	game := held.Unit.Ports[1]
	equal(t, "unit.json's port", home.Signal(match, unit.Idle, "").Unit.Ports[1],
		unit.Port{Name: "game", Protocol: "udp", Host: home.Address, Port: game.Port, Public: true})
	player, err := c.Host.Dial(t.Context(), "udp", fmt.Sprintf("%s:%d", game.Host, game.Port))
	if err != nil {
		t.Fatal(err)
	}
	defer player.Close()
	stillServes := func(when string, other api.Unit) {
		t.Helper()
		onlyFrom(t, client, "arena", other)
		onlyFrom(t, client, match.Key+".arena", match)
		echoed(t, "its flow, "+when, flow, match)
		echoed(t, "its public port, "+when, player, match)
	}

	spare := free(match)
	home.Signal(match, unit.Accepting, "false")
	stillServes("while it is not accepting", spare)
	c.NodeOf(spare).Signal(spare, unit.Accepting, "false")
	c.Eventually(func() error {
		if _, err := client.Get(t.Context(), "http://arena:8080/"); err == nil {
			return fmt.Errorf("a unit that is not accepting answers")
		}
		return nil
	})
	refused(t, client, "arena:8080")
	home.Signal(match, unit.Accepting, "true")
	onlyFrom(t, client, "arena", match)

	c.Apply(arena(2))
	c.WaitWorkload("arena", "to be rolled out", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady && w.Status.Protected == 1
	})
	spare = free(spare)
	stillServes("while it drains", spare)
	_, _ = home.Socket(t.Context(), match, http.MethodPost, "/signals/shutdown", "") // it may be gone before it has passed the answer on
	c.WaitWorkload("arena", "to have one unit", func(w api.Workload) bool { return w.Status.Units == 1 })

	// A stopped unit has a name, which refuses.
	keyed := lab.Call(c.Zero, api.StartUnit, lab.At("arena", "alice"), api.UnitStart{WaitSeconds: 60})
	onlyFrom(t, client, "alice.arena", keyed)
	lab.Call(c.Zero, api.StopUnit, lab.At("arena", "alice"), api.UnitStop{WaitSeconds: 60})
	c.Eventually(func() error {
		if _, err := client.Get(t.Context(), "http://alice.arena:8080/"); err == nil ||
			!strings.Contains(err.Error(), "connection refused") {
			return fmt.Errorf("a stopped unit gives %v", err)
		}
		return nil
	})

	// A node's drain waits for an allocated unit.
	match = allocate(c.Zero, "arena", api.NewAllocation{}).Unit
	home = c.NodeOf(match)
	succeeds(t, c, "node", "drain", home.Name)
	equal(t, "reason", home.WaitShown(match, "to be told", func(s unit.SignalResponse) bool { return s.State.Draining }).State.Reason,
		"node_drain")
	lab.Call(c.Zero, api.ReleaseUnit, lab.At("arena", match.Key), api.UnitRelease{})
	keyed = lab.Call(c.Zero, api.StartUnit, lab.At("arena", "alice"), api.UnitStart{WaitSeconds: 60})
	lost := allocate(c.Zero, "arena", api.NewAllocation{}).Unit
	equal(t, "the node that is left", lost.Node, keyed.Node)
	succeeds(t, c, "node", "undrain", home.Name)

	// A silent node's pool units are replaced, though an allocated one lives on to drain, and its keyed ones wait.
	c.NodeOf(lost).Kill(lab.Agent)
	c.WaitWorkload("arena", "to replace the lost unit", func(w api.Workload) bool { return w.Status.Protected == 1 })
	equal(t, "the next allocation's node", allocate(c.Zero, "arena", api.NewAllocation{}).Unit.Node, home.Name)
	contains(t, c.WaitKey("arena", "alice", "lost", inState(api.UnitLost)).Reason, "zero node forget")
	c.NodeOf(lost).StartAgent()
	equal(t, "the keyed unit's pod", c.WaitKey("arena", "alice", "back", inState(api.UnitReady)).Pod, keyed.Pod)
	contains(t, eventSummary(t, c.Zero, "arena", keyed.ID), "ready lost ready")
	told := c.NodeOf(lost).WaitShown(lost, "to be told", func(s unit.SignalResponse) bool { return s.State.Draining })
	equal(t, "the allocated unit", fmt.Sprint(told.State.Reason, " ", told.Allocation != nil), "replaced true")
}
