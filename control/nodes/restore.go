package nodes

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// readmit lists a node that joined after the time of a held store, so that its pods and volumes are part of what the operator confirms.
// One that was forgotten before then has an older certificate.
func (h *Hub) readmit(r *http.Request) {
	peer, ok := auth.Peer(r.TLS)
	subnet, err := netip.ParsePrefix(r.URL.Query().Get(link.SubnetParameter))
	if !ok || err != nil || subnet.Bits() != state.SubnetBits || subnet != subnet.Masked() {
		return
	}
	// The session's own check answers whatever goes wrong here.
	_ = h.engine.Write(r.Context(), func(s *state.State, at state.Moment) error {
		restore := s.Cluster.Restore
		if !restore.Held || s.Nodes[peer.Name] != nil || !s.Cluster.Subnet.Contains(subnet.Addr()) ||
			r.TLS.PeerCertificates[0].NotBefore.Before(restore.AsOf.Truncate(time.Second)) {
			return nil
		}
		for _, n := range s.Nodes {
			if n.Subnet == subnet {
				return nil
			}
		}
		s.AddNode(&state.Node{Name: peer.Name, KeyHash: peer.KeyHash, Subnet: subnet, Rejoining: state.Rejoining{Unchecked: true, Readmitted: true}}, at.Now)
		return nil
	})
}
