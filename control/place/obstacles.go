package place

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// NoPorts is the failure on a node that has too few ports left to lease.
func NoPorts(n *state.Node) state.PlacementFailure {
	ports := n.PortRange()
	return state.PlacementFailure{Reason: fmt.Sprintf("the node %s has too few of its ports %d to %d left to lease; "+
		"widen its agent's --port-range, or add a node", n.Name, ports.First, ports.Last)}
}

// lacksImage finds a container whose image is not built for the node. An image that is yet to be looked up passes.
func lacksImage(n *state.Node, content *state.Content) *spec.Container {
	for i := range content.Pod.Containers {
		if c := &content.Pod.Containers[i]; c.Resolved != nil && !slices.Contains(c.Resolved.Architectures, n.Host.Architecture) {
			return c
		}
	}
	return nil
}

// unsupportedField names a field of the pod that the node's agent is too old to act on, if there is one.
func unsupportedField(n *state.Node, content *state.Content) string {
	if protocol := n.Protocol; protocol != 0 && protocol < link.Protocol {
		if content.Overridden && protocol < link.ProtocolOverrides {
			return "a run's own arguments and variables"
		}
		return link.UnsupportedField(*content.Pod, protocol)
	}
	return ""
}

// canRun reports whether a node that has reported is fit for a pod, whatever its room.
func canRun(n *state.Node, content *state.Content) bool {
	return lacksImage(n, content) == nil && unsupportedField(n, content) == ""
}

// memoryField names the field that says how much memory a pod reserves.
func memoryField(content *state.Content) string {
	if slices.ContainsFunc(content.Pod.Containers, func(c spec.Container) bool { return c.Limits.MemoryReservedMiB != 0 }) {
		return "limits.memory_reserved_mib"
	}
	return "limits.memory_mib"
}

// explain gives the obstacle on the node that comes nearest to taking the pod.
func explain(nodes []*state.Node, labels map[string]string, content *state.Content, daemon bool) state.PlacementFailure {
	nearest, failure := -1, state.PlacementFailure{Reason: "no node has joined yet; start `zero dev`, or join a machine with `zero agent`"}
	for _, n := range nodes {
		if nearness, obstacle := obstacle(n, labels, content, daemon); nearness > nearest {
			nearest, failure = nearness, obstacle
		}
	}
	if len(nodes) == 1 && content.Shares && !failure.Transient {
		failure.Reason = "a pod runs on the node of its shared volumes, and " + failure.Reason
	}
	if len(nodes) > 1 && !failure.Transient {
		failure.Reason = fmt.Sprintf("none of the %d nodes can take the pod: %s", len(nodes), failure.Reason)
	}
	return failure
}

func obstacle(n *state.Node, labels map[string]string, content *state.Content, daemon bool) (nearness int, _ state.PlacementFailure) {
	switch {
	case n.Host == nil && !n.Lost():
		return 6, state.PlacementFailure{Transient: true, Reason: fmt.Sprintf("waiting for the node %s to connect", n.Name)}
	case n.Host == nil:
		return 0, state.PlacementFailure{Reason: fmt.Sprintf("the node %s has joined but never connected; start its agent", n.Name)}
	case !n.Matches(labels):
		return 1, state.PlacementFailure{Reason: fmt.Sprintf("the node %s lacks the labels %s; label a node so, or change settings.nodes",
			n.Name, spec.FormatLabels(labels, ", "))}
	case lacksImage(n, content) != nil:
		c := lacksImage(n, content)
		return 2, state.PlacementFailure{NeverFits: true,
			Reason: fmt.Sprintf("the image %s is built for %s, and the node %s is %s; build it for %[4]s too",
				c.Image, strings.Join(c.Resolved.Architectures, ", "), n.Name, n.Host.Architecture)}
	case content.MemoryMiB > n.Host.MemoryMiB:
		return 2, state.PlacementFailure{NeverFits: true, Reason: fmt.Sprintf(
			"the pod needs %d MiB of memory, and the node %s has %d MiB in all; lower %s, or add a larger node",
			content.MemoryMiB, n.Name, n.Host.MemoryMiB, memoryField(content))}
	case content.MilliCPU > 1000*n.Host.CPUs:
		return 2, state.PlacementFailure{NeverFits: true, Reason: fmt.Sprintf(
			"the pod reserves %g CPU, and the node %s has %d in all; lower limits.cpu_reserved, or add a larger node",
			state.Cores(content.MilliCPU), n.Name, n.Host.CPUs)}
	case unsupportedField(n, content) != "":
		return 3, state.PlacementFailure{Reason: fmt.Sprintf("the agent of the node %s is too old for %s; run `zero upgrade` there",
			n.Name, unsupportedField(n, content))}
	case n.Draining && !daemon:
		return 3, state.PlacementFailure{Reason: fmt.Sprintf("the node %s is drained; add a node, or run `zero node undrain %[1]s`",
			n.Name)}
	case content.Leases > max(0, freePorts(n, n.Leaving)):
		return 4, NoPorts(n)
	case slots(n, content, n.Leaving) == 0 && n.Reserved.Pods-n.Leaving.Pods >= n.Host.MaxPods:
		return 4, state.PlacementFailure{Reason: fmt.Sprintf("the node %s is at its limit of %d pods; scale something down, or add a node",
			n.Name, n.Host.MaxPods)}
	case content.MilliCPU > freeMilliCPU(n, n.Leaving):
		return 4, state.PlacementFailure{Reason: fmt.Sprintf(
			"the pod reserves %g CPU, and the node %s has %g free; lower limits.cpu_reserved, scale something down, or add a node",
			state.Cores(content.MilliCPU), n.Name, state.Cores(freeMilliCPU(n, state.Usage{})))}
	case slots(n, content, n.Leaving) == 0:
		return 4, state.PlacementFailure{Reason: fmt.Sprintf(
			"the pod needs %d MiB of memory, and the node %s has %d MiB free; lower %s, scale something down, or add a node",
			content.MemoryMiB, n.Name, max(0, n.Host.MemoryMiB-n.Reserved.MemoryMiB), memoryField(content))}
	case n.Lost():
		return 5, state.PlacementFailure{Reason: fmt.Sprintf("the node %s is not connected; "+
			"check that its agent runs and can reach control",
			n.Name)}
	case !n.Connected():
		return 6, state.PlacementFailure{Transient: true, Reason: fmt.Sprintf("waiting for the node %s to reconnect", n.Name)}
	}
	return 6, state.PlacementFailure{Transient: true,
		Reason: fmt.Sprintf("waiting for room that stopping pods hold on the node %s", n.Name)}
}
