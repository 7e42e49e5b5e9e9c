package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	contract "github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

const (
	lobbies      = "lobbies"
	seatsInLobby = 16
)

// openLobbies makes a pool of servers, and allocates each with some of its seats taken. It gives a function that takes one more.
func (z *zeroSide) openLobbies(container spec.Container, servers int, taken func(server int) int) func(caller int) error {
	t := z.t
	t.must(z.planAndApply(spec.Spec{Name: lobbies, Settings: spec.Settings{Pool: &spec.Pool{Ready: servers, Max: servers}}, Pod: spec.Pod{
		Containers: []spec.Container{container},
		Policy:     &spec.Policy{Counters: map[string]spec.Counter{"players": {Capacity: seatsInLobby}}},
	}}))
	z.zero.WaitState(lobbies, api.WorkloadReady)
	take := func(seats int, selector api.Selector) error {
		_, err := client.Call(t.ctx, z.zero.Client, api.Allocate, lab.At(lobbies).WithHeader(api.IdempotencyHeader, rand.Text()),
			api.NewAllocation{Take: contract.Take{"players": {Count: seats}}, Selector: selector,
				UserData: jsontext.Value(matchData), WaitSeconds: 30})
		return err
	}
	t.parallel(t.Pool, 0, servers, func(i int) error { return take(taken(i), api.Selector{Allocated: new(false)}) })
	return func(int) error { return take(1, api.Selector{}) }
}

// realSeats takes seats that are given up at once, in turn with units that are released at once.
func realSeats(t *trial) {
	z := t.side.(*zeroSide)
	allocate := z.prepareAllocations()
	actor := spec.Container{Name: "actor", Image: "actor:lab", Args: []string{"seats"}, Limits: spec.Limits{MemoryMiB: 32}}
	take := z.openLobbies(actor, t.Pool, func(int) int { return 1 })
	t.burstRate(allocate, 5) // opens the connections
	t.burstRate(take, 5)
	for range t.rounds {
		t.rest()
		units := t.burstRate(allocate, t.Claims/t.Pool)
		t.rest()
		seats := t.burstRate(take, t.Claims/t.Pool)
		t.record("seats", seats)
		t.record("seats-ratio", seats/units)
	}
	t.steadily("seats", take)
}

// simulatedSeats has a real control choose among many servers that are all allocated, and unevenly full.
func simulatedSeats(t *trial) {
	c, _ := t.startCluster(0)
	t.joinSimulated(c, (t.Stored+fleetUnitsPerNode-1)/fleetUnitsPerNode, func(number int, control *client.Client) error {
		conn, err := control.Dial(t.ctx, link.SessionPath+"?"+link.ThisRelease("simulated").Query().Encode())
		if err == nil {
			go func() { _ = (&lobbyNode{t: t, conn: conn, pods: map[string]*lobby{}}).run(number) }() // it ends with control
		}
		return err
	})
	z := &zeroSide{t: t, zero: c.Zero}
	container := spec.Container{Name: workload, Image: helloImage, Limits: spec.Limits{MemoryMiB: 32}}
	take := z.openLobbies(container, t.Stored, func(server int) int { return 1 + server%(seatsInLobby-4) })
	allocationRate(t, "seats-simulated", take)
	t.steadily("seats-simulated", take)
}

// lobbyNode is a node whose pods are ready at once, and answer callers with the code that an agent uses.
// Each player who joins leaves again in the next report.
type lobbyNode struct {
	t    *trial
	conn *websocket.Conn
	next netip.Addr
	pods map[string]*lobby
}

type lobby struct {
	lifecycle.Lifecycle
	address netip.Addr
}

func (n *lobbyNode) run(number int) error {
	n.conn.SetReadLimit(link.MaxMessageBytes)
	for err := n.send(firstReport(number)); ; {
		_, message, readErr := n.conn.Read(n.t.ctx)
		var update link.Update
		if err := errors.Join(err, readErr, json.Unmarshal(message, &update)); err != nil {
			return fmt.Errorf("the simulated node %d: %w", number, err)
		}
		var answers, departures link.Report
		if update.Node != nil && !n.next.IsValid() {
			n.next = update.Node.Subnet.Addr().Next()
		}
		if update.Network != nil {
			answers.Network = firstReport(number).Network
			answers.Network.Applied = update.Network.Sequence
		}
		for _, assigned := range update.Pods {
			err = errors.Join(err, n.apply(assigned, &answers, &departures))
		}
		err = errors.Join(err, n.send(answers), n.send(departures))
	}
}

func (n *lobbyNode) apply(assigned link.Assignment, answers, departures *link.Report) error {
	pod, now := n.pods[assigned.Pod], lifecycle.ReadClocks()
	if pod == nil {
		n.next = n.next.Next()
		pod = &lobby{address: n.next}
		counts := contract.Counts{Counters: map[string]contract.Counter{"players": {Capacity: seatsInLobby}}}
		pod.Declare(contract.Published{Counts: counts})
		n.pods[assigned.Pod] = pod
	}
	status := func() link.PodStatus {
		life := pod.Status()
		life.Claim = nil
		return link.PodStatus{Pod: assigned.Pod, Phase: link.Running, Ready: true, Revision: assigned.Revision, Address: pod.address,
			Lifecycle: life}
	}
	wasAllocated, room := pod.Allocation != nil, pod.Published.Room("players")
	pod.ApplyAssignment(assigned.Lifecycle, "", true, now)
	answers.Pods = append(answers.Pods, status())
	joined := room - pod.Published.Room("players")
	if !wasAllocated || joined == 0 {
		return nil
	}
	err := pod.HandleSignal(contract.SignalRequest{Signal: contract.SetCounters,
		Counters: contract.CountersChange{Counters: map[string]contract.CounterChange{"players": {Add: -joined}}}}, now)
	departures.Pods = append(departures.Pods, status())
	return err
}

func (n *lobbyNode) send(report link.Report) error {
	if report.Network == nil && report.Pods == nil {
		return nil
	}
	message, err := json.Marshal(report)
	return errors.Join(err, n.conn.Write(n.t.ctx, websocket.MessageText, message))
}
