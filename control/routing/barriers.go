package routing

import (
	"iter"
	"maps"
	"net/netip"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/multimap"
)

// MaxDelay is the longest that a pod's start or stop waits for other nodes to confirm.
const MaxDelay = time.Second

// Pod names one, with its node.
type Pod struct{ ID, Node string }

// Delay is what a pod's node must not yet hear of.
type Delay int

// A pod that waits for nothing has the zero Delay.
const (
	DelayStart Delay = iota + 1
	DelayStop
)

// barrier waits until some nodes have put an update in force.
type barrier struct {
	sequence uint64
	deadline time.Time
	// waiting is empty once it has been passed.
	waiting map[string]bool
	pods    []Pod
}

type delayed struct {
	barrier *barrier
	delay   Delay
	// address is that of a pod that is to stop.
	address netip.Addr
}

type barriers struct {
	// pods holds those that wait, by node and id.
	pods map[string]map[string]delayed
	// awaited holds, by node, the barriers that wait for it. queue holds them all, oldest first.
	awaited map[string]map[*barrier]bool
	queue   []*barrier
}

// newBarrier waits for those of the nodes that are there to answer.
func (t *Table) newBarrier(nodes iter.Seq[string], now time.Time) *barrier {
	b := &barrier{sequence: t.sequence, deadline: now.Add(MaxDelay), waiting: map[string]bool{}}
	for name := range nodes {
		if n := state.Nodes.Get(t.state, name); n != nil && !n.Lost() {
			b.waiting[name] = true
			multimap.Add(t.barriers.awaited, name, b)
			t.views[name].noteSequence()
		}
	}
	t.barriers.queue = append(t.barriers.queue, b)
	return b
}

// announce makes a service's new pods wait until the nodes of its targets admit the nodes that those pods arrive on.
func (t *Table) announce(s *service, targets map[*service]bool, arrivals map[string]bool, now time.Time) {
	maps.DeleteFunc(s.opening, func(_ string, b *barrier) bool { return len(b.waiting) == 0 })
	hosts := map[string]bool{}
	for target := range targets {
		for _, at := range target.pods {
			if len(arrivals) > 1 || !arrivals[at.node] {
				hosts[at.node] = true
			}
		}
	}
	if len(hosts) > 0 {
		b := t.newBarrier(maps.Keys(hosts), now)
		for node := range arrivals {
			s.opening[node] = b
		}
	}
}

func (t *Table) delay(pod Pod, b *barrier, delay Delay, address netip.Addr) {
	if b == nil || len(b.waiting) == 0 {
		return
	}
	if t.barriers.pods[pod.Node] == nil {
		t.barriers.pods[pod.Node] = map[string]delayed{}
	}
	t.barriers.pods[pod.Node][pod.ID], b.pods = delayed{b, delay, address}, append(b.pods, pod)
}

// Delays gives those of a node's pods, by id.
func (t *Table) Delays(node string) (delays map[string]Delay) {
	for id, pod := range t.barriers.pods[node] {
		if delays == nil {
			delays = map[string]Delay{}
		}
		delays[id] = pod.delay
	}
	return delays
}

// Applied notes that a node has put a sequence in force, and lists the pods that this releases.
func (t *Table) Applied(node string, sequence uint64) (released []Pod) {
	for b := range t.barriers.awaited[node] {
		if b.sequence <= sequence {
			released = append(released, t.pass(b, node)...)
		}
	}
	return released
}

// Expire lists the pods that have waited long enough, and says when the next will have, or zero.
func (t *Table) Expire(now time.Time) (released []Pod, next time.Time) {
	released, next = t.expireBarriers(now)
	finished, nextFinished := t.expireUnfinished(now)
	return append(released, finished...), loop.Earliest(next, nextFinished)
}

func (t *Table) expireBarriers(now time.Time) (released []Pod, next time.Time) {
	for ; len(t.barriers.queue) > 0; t.barriers.queue = t.barriers.queue[1:] {
		b := t.barriers.queue[0]
		if left := b.deadline.Sub(now); len(b.waiting) > 0 && left > 0 && left <= MaxDelay {
			return released, b.deadline
		}
		for node := range b.waiting {
			released = append(released, t.pass(b, node)...)
		}
	}
	return released, time.Time{}
}

func (t *Table) pass(b *barrier, node string) (released []Pod) {
	multimap.Remove(t.barriers.awaited, node, b)
	delete(b.waiting, node)
	if len(b.waiting) > 0 {
		return nil
	}
	for _, pod := range b.pods {
		if wait := t.barriers.pods[pod.Node][pod.ID]; wait.barrier == b && len(t.unfinished.nodes[wait.address]) > 0 {
			t.unfinished.pods[pod] = wait
			continue
		} else if wait.barrier == b {
			delete(t.barriers.pods[pod.Node], pod.ID)
		}
		released = append(released, pod)
	}
	return released
}
