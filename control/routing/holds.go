package routing

import (
	"iter"
	"maps"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/multimap"
)

// MaxHold is the longest that a pod's start or stop waits for other nodes.
const MaxHold = time.Second

// barrier waits until some nodes have put an update in force.
type barrier struct {
	sequence uint64
	deadline time.Time
	// waiting is empty once it has been passed.
	waiting map[string]bool
	pods    []*state.Pod
}

// hold keeps from a pod's node either its whole assignment or its stop.
type hold struct {
	barrier *barrier
	start   bool
}

type holds struct {
	pods map[string]hold
	// awaited holds, by node, the barriers that wait for it. queue holds them all, oldest first.
	awaited map[string]map[*barrier]bool
	queue   []*barrier
}

// newBarrier waits for those of the nodes that are there to answer.
func (t *Table) newBarrier(nodes iter.Seq[string], now time.Time) *barrier {
	b := &barrier{sequence: t.sequence, deadline: now.Add(MaxHold), waiting: map[string]bool{}}
	for name := range nodes {
		if n := t.state.Nodes[name]; n != nil && !n.Lost {
			b.waiting[name] = true
			multimap.Add(t.holds.awaited, name, b)
			t.views[name].noteSequence()
		}
	}
	t.holds.queue = append(t.holds.queue, b)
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

func (t *Table) holdPod(pod *state.Pod, b *barrier, start bool) {
	if b != nil && len(b.waiting) > 0 {
		t.holds.pods[pod.ID], b.pods = hold{b, start}, append(b.pods, pod)
	}
}

// Held reports whether a pod's node must not yet hear of the pod, or of its stop.
func (t *Table) Held(pod string) (start, stop bool) {
	h, held := t.holds.pods[pod]
	return held && h.start, held && !h.start
}

// Applied notes that a node has put a sequence in force, and lists the pods that this releases.
func (t *Table) Applied(node string, sequence uint64) (released []*state.Pod) {
	for b := range t.holds.awaited[node] {
		if b.sequence <= sequence {
			released = append(released, t.pass(b, node)...)
		}
	}
	return released
}

// Expire lists the pods that have waited long enough, and says when the next will have, or zero.
func (t *Table) Expire(now time.Time) (released []*state.Pod, next time.Time) {
	for ; len(t.holds.queue) > 0; t.holds.queue = t.holds.queue[1:] {
		b := t.holds.queue[0]
		if len(b.waiting) > 0 && now.Before(b.deadline) {
			return released, b.deadline
		}
		for node := range b.waiting {
			released = append(released, t.pass(b, node)...)
		}
	}
	return released, time.Time{}
}

func (t *Table) pass(b *barrier, node string) []*state.Pod {
	multimap.Remove(t.holds.awaited, node, b)
	delete(b.waiting, node)
	if len(b.waiting) > 0 {
		return nil
	}
	for _, pod := range b.pods {
		if t.holds.pods[pod.ID].barrier == b {
			delete(t.holds.pods, pod.ID)
		}
	}
	return b.pods
}
