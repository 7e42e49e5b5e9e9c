// Package place chooses nodes for pods, and says why when none will do.
package place

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
)

// Placer places the pods of one workload, evenly.
type Placer struct {
	state    *state.State
	settings spec.Settings
	daemon   bool
	// onNode and crowd count the workload's pods by node, and by the value of each spread label.
	onNode map[*state.Node]int
	crowd  map[domain]int
	// groups holds the nodes with room for what was last tried.
	tried  attempt
	groups []*group
	// refused saves trying again what has just failed: room only shrinks while a Placer is in use.
	refused map[attempt]*state.Refusal
}

type domain struct{ label, value string }

type attempt struct {
	content *state.Content
	home    string
}

// New makes a placer. It leaves outdated and departing pods out of the count, so that a rollout ends evenly spread.
func New(s *state.State, w *state.Workload) *Placer {
	p := &Placer{state: s, settings: w.Settings, daemon: w.Kind == spec.Daemon, onNode: map[*state.Node]int{}, crowd: map[domain]int{},
		refused: map[attempt]*state.Refusal{}}
	for _, u := range w.Units {
		if !u.Pod.Wanted() || u.Outdated() {
			continue
		}
		if n := s.Nodes[u.Pod.Node]; !n.Draining && !n.Abandoned {
			p.count(n)
		}
	}
	return p
}

func (p *Placer) count(n *state.Node) {
	p.onNode[n]++
	for _, label := range p.settings.Spread {
		p.crowd[domain{label, n.Labels[label]}]++
	}
}

// Choose picks the node for a unit's next pod, and counts on the pod going there.
func (p *Placer) Choose(u *state.Unit) (*state.Node, *state.Refusal) {
	try := attempt{u.Content(), cmp.Or(u.Home, p.state.VolumesNode(u))}
	if refusal := p.refused[try]; refusal != nil {
		return nil, refusal
	}
	nodes := p.state.Nodes
	if try.home != "" {
		nodes = map[string]*state.Node{try.home: nodes[try.home]}
	}
	nodes, short := withDisk(p.state, nodes, u)
	if short != nil {
		return nil, short
	}
	if try != p.tried || len(try.content.Pod.Volumes) > 0 { // each such pod changes which nodes have the disk for the next
		p.tried, p.groups = try, p.gather(nodes, try.content)
	}
	var best *group
	for _, g := range p.groups {
		if len(*g) > 0 && (best == nil || p.compare((*g)[0], (*best)[0]) < 0) {
			best = g
		}
	}
	if best == nil {
		p.refused[try] = refuse(nodes, p.settings.Nodes, try.content, p.daemon)
		return nil, p.refused[try]
	}
	node := best.take(try.content)
	p.count(node)
	return node, nil
}

// compare puts the better node first.
func (p *Placer) compare(a, b candidate) int {
	for _, label := range p.settings.Spread {
		if order := cmp.Compare(p.crowd[domain{label, a.node.Labels[label]}], p.crowd[domain{label, b.node.Labels[label]}]); order != 0 {
			return order
		}
	}
	return a.compare(b)
}

// slots is how many more such pods a node would hold if some of its reserved room were freed.
func slots(n *state.Node, content *state.Content, freed state.Usage) int {
	room := min(n.Host.MaxPods-n.Reserved.Pods+freed.Pods, (n.Host.MemoryMiB-n.Reserved.MemoryMiB+freed.MemoryMiB)/content.MemoryMiB)
	if content.Leases > 0 {
		room = min(room, freePorts(n, freed)/content.Leases)
	}
	return max(0, room)
}

func freePorts(n *state.Node, freed state.Usage) int {
	return n.PortRange().Size() - n.Reserved.Ports + freed.Ports
}

// NoPorts is the refusal of a node that has too few ports left to lease.
func NoPorts(n *state.Node) state.Refusal {
	ports := n.PortRange()
	return state.Refusal{Reason: fmt.Sprintf("the node %s has too few of its ports %d to %d left to lease; "+
		"widen its agent's --port-range, or add a node", n.Name, ports.First, ports.Last)}
}

// lacksImage finds a container whose image is not built for the node.
func lacksImage(n *state.Node, content *state.Content) *spec.Container {
	for i := range content.Pod.Containers {
		if c := &content.Pod.Containers[i]; !slices.Contains(c.Resolved.Architectures, n.Host.Architecture) {
			return c
		}
	}
	return nil
}

// refuse explains the obstacle on the node that comes nearest to taking the pod.
func refuse(nodes map[string]*state.Node, labels map[string]string, content *state.Content, daemon bool) *state.Refusal {
	nearest, refusal := -1, &state.Refusal{Reason: "no node has joined yet; start `zero dev`, or join a machine with `zero agent`"}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if nearness, obstacle := obstacle(nodes[name], labels, content, daemon); nearness > nearest {
			nearest, refusal = nearness, &obstacle
		}
	}
	if len(nodes) > 1 && !refusal.Passing {
		refusal.Reason = fmt.Sprintf("none of the %d nodes can take the pod: %s", len(nodes), refusal.Reason)
	}
	return refusal
}

func obstacle(n *state.Node, labels map[string]string, content *state.Content, daemon bool) (nearness int, _ state.Refusal) {
	switch {
	case n.Host == nil && !n.Lost:
		return 6, state.Refusal{Passing: true, Reason: fmt.Sprintf("waiting for the node %s to connect", n.Name)}
	case n.Host == nil:
		return 0, state.Refusal{Reason: fmt.Sprintf("the node %s has joined but never connected; start its agent", n.Name)}
	case !n.Matches(labels):
		return 1, state.Refusal{Reason: fmt.Sprintf("the node %s lacks the labels %s; label a node so, or change settings.nodes",
			n.Name, spec.FormatLabels(labels, ", "))}
	case lacksImage(n, content) != nil:
		c := lacksImage(n, content)
		return 2, state.Refusal{Hopeless: true,
			Reason: fmt.Sprintf("the image %s is built for %s, and the node %s is %s; build it for %[4]s too",
				c.Image, strings.Join(c.Resolved.Architectures, ", "), n.Name, n.Host.Architecture)}
	case content.MemoryMiB > n.Host.MemoryMiB:
		return 2, state.Refusal{Hopeless: true, Reason: fmt.Sprintf(
			"the pod needs %d MiB of memory, and the node %s has %d MiB in all; lower limits.memory_mib, or add a larger node",
			content.MemoryMiB, n.Name, n.Host.MemoryMiB)}
	case n.Draining && !daemon:
		return 3, state.Refusal{Reason: fmt.Sprintf("the node %s is drained; add a node, or run `zero node undrain %[1]s`", n.Name)}
	case content.Leases > max(0, freePorts(n, n.Leaving)):
		return 4, NoPorts(n)
	case slots(n, content, n.Leaving) == 0 && n.Reserved.Pods-n.Leaving.Pods >= n.Host.MaxPods:
		return 4, state.Refusal{Reason: fmt.Sprintf("the node %s is at its limit of %d pods; scale something down, or add a node",
			n.Name, n.Host.MaxPods)}
	case slots(n, content, n.Leaving) == 0:
		return 4, state.Refusal{Reason: fmt.Sprintf(
			"the pod needs %d MiB of memory, and the node %s has %d MiB free; lower limits.memory_mib, scale something down, or add a node",
			content.MemoryMiB, n.Name, max(0, n.Host.MemoryMiB-n.Reserved.MemoryMiB))}
	case n.Lost:
		return 5, state.Refusal{Reason: fmt.Sprintf("the node %s is not connected; check that its agent runs and can reach control",
			n.Name)}
	case !n.Connected:
		return 6, state.Refusal{Passing: true, Reason: fmt.Sprintf("waiting for the node %s to reconnect", n.Name)}
	}
	return 6, state.Refusal{Passing: true, Reason: fmt.Sprintf("waiting for room that stopping pods hold on the node %s", n.Name)}
}
