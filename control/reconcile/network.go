package reconcile

import (
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

const (
	wireGuardKeyBytes = 32
	// maxRefusals and maxWarnings bound what a node can make control hold.
	maxRefusals = 64
	maxWarnings = 64
)

// reportNetwork takes in a node's side of the network. What other nodes are sent is checked first, since they refuse an update whole.
func reportNetwork(s *state.State, n *state.Node, status *link.NetworkStatus) {
	n.NetworkWarnings = slices.Clip(status.Warnings[:min(len(status.Warnings), maxWarnings)])
	if mesh := (state.Mesh{PublicKey: status.PublicKey, Endpoint: status.Endpoint, PublicAddress: status.PublicAddress}); mesh != n.Mesh {
		if fault := checkMesh(s, n, mesh); fault != "" {
			n.NetworkWarnings = append(n.NetworkWarnings, "other nodes cannot reach its pods: "+fault)
		} else {
			n.Mesh = mesh
			s.SaveNode(n)
		}
	}
	for pod, refusals := range status.Refusals {
		if u := n.Units[pod]; u != nil {
			u.Pod.Refusals = refusals[:min(len(refusals), maxRefusals)]
			s.Touch(u.Workload)
		}
	}
}

func checkMesh(s *state.State, n *state.Node, mesh state.Mesh) (fault string) {
	if key, err := base64.StdEncoding.DecodeString(mesh.PublicKey); err != nil || len(key) != wireGuardKeyBytes ||
		base64.StdEncoding.EncodeToString(key) != mesh.PublicKey {
		return "its WireGuard key is malformed; see its agent's log"
	}
	if !mesh.Endpoint.IsValid() || mesh.Endpoint.Port() == 0 {
		return "it has no address for the mesh; start its agent with --mesh-address"
	}
	// One inside the cluster would send the mesh through itself, and shrink each peer's MTU again and again.
	if at := mesh.Endpoint.Addr().Unmap(); at.Zone() != "" || at.IsUnspecified() || at.IsMulticast() || s.Cluster.Subnet.Contains(at) ||
		s.Cluster.ServiceSubnet.Contains(at) {
		return fmt.Sprintf("they cannot send to %s; start its agent with another --mesh-address", at.WithZone(""))
	}
	for _, other := range s.Nodes {
		if other != n && other.Mesh.PublicKey == mesh.PublicKey {
			return fmt.Sprintf("it has the WireGuard key of the node %s; forget one of the two, and join it with an empty directory",
				other.Name)
		}
	}
	return ""
}
