package nodes

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const maxJoinBytes = 64 << 10

// Join gives a certificate for a join token. Repeating it with the same key is safe.
func (h *Hub) Join(w http.ResponseWriter, r *http.Request) error {
	join, err := readJoin(w, r)
	if err != nil {
		return err
	}
	if token, ok := h.engine.Token(auth.Hash([]byte(join.Secret))); !ok || !token.Join || token.Control || token.Expired(time.Now()) {
		return api.Errorf(api.Unauthorized, "the join token has expired or is not this cluster's; create a new one")
	}
	if err := spec.CheckName(join.Name); err != nil {
		return api.Errorf(api.Invalid, "the node's name: %v", err)
	}
	if err := h.Release.Admits(link.ReleaseOf(r.URL.Query())); err != nil {
		return err
	}
	r = engine.Audited(r, api.AuditEntry{By: "node/" + join.Name, Action: "joinNode", Name: join.Name})
	if len(join.Labels) > api.MaxNodeLabels {
		return api.Errorf(api.Invalid, "a node has %d labels at most; give fewer", api.MaxNodeLabels)
	}
	for name, value := range join.Labels {
		if err := spec.CheckLabel(name, value); err != nil {
			return api.Errorf(api.Invalid, "the label %.80q: %v", name, err)
		}
	}
	return h.certify(w, join.Name, join.CSR, func(keyHash string) error {
		return h.engine.Write(r.Context(), func(s *state.State, at state.Moment) error {
			return admit(s, &state.Node{Name: join.Name, KeyHash: keyHash, Labels: join.Labels}, at)
		})
	})
}

// Renew gives a node a new certificate for its key. The one that it shows may have expired, since it is the pinned key that counts.
func (h *Hub) Renew(w http.ResponseWriter, r *http.Request) error {
	peer, err := h.pinned(r)
	if err != nil {
		return err
	}
	join, err := readJoin(w, r)
	if err != nil {
		return err
	}
	return h.certify(w, peer.Name, join.CSR, func(keyHash string) error {
		if keyHash != peer.KeyHash {
			return api.Errorf(api.Forbidden,
				"a renewal must be for the key that the node joined with; to change it, forget the node and join again")
		}
		return nil
	})
}

func readJoin(w http.ResponseWriter, r *http.Request) (join link.Join, _ error) {
	if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxJoinBytes), &join); err != nil {
		return join, api.Errorf(api.Invalid, "the request is not a join of %d KiB at most", maxJoinBytes>>10)
	}
	return join, nil
}

// certify answers a certificate request, if its key is accepted.
func (h *Hub) certify(w http.ResponseWriter, name, request string, accept func(keyHash string) error) error {
	certificate, keyHash, err := h.authority.SignNode(name, request)
	if err != nil {
		return api.Errorf(api.Invalid, "the certificate request cannot be read: %v", err)
	}
	if err := accept(keyHash); err != nil {
		return err
	}
	return answer(w, link.Joined{Certificate: certificate, CA: h.authority.PEM()})
}

func admit(s *state.State, node *state.Node, at state.Moment) (err error) {
	if known := s.Nodes[node.Name]; known != nil {
		if known.KeyHash != node.KeyHash {
			return api.Errorf(api.Conflict,
				"another machine has joined as %s; give this one another name, or run `zero node forget %[1]s` if that one is gone",
				node.Name)
		}
		return nil
	}
	node.Subnet, err = s.TakeSubnet()
	if err == nil {
		s.AddNode(node, at.Now)
		s.TouchNode(node)
	}
	return err
}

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
		s.AddNode(&state.Node{Name: peer.Name, KeyHash: peer.KeyHash, Subnet: subnet,
			Rejoining: state.Rejoining{Unchecked: true, Readmitted: true}}, at.Now)
		return nil
	})
}
