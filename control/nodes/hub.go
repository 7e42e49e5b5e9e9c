// Package nodes is control's end of the link: joining, sessions, and the calls that agents dial back for.
// A node is sent only its own pods, with their secrets and images, and can speak only of those.
package nodes

import (
	"encoding/binary"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// SubnetBits is the length of a node's prefix.
const SubnetBits = 22

const maxJoinBytes = 16 << 10

// Hub serves every node. Its handlers return an error only while it can still be the answer.
type Hub struct {
	// Release is control's own.
	Release link.Release

	engine    *engine.Engine
	authority *auth.Authority
	vault     *auth.Vault

	mutex    sync.Mutex
	sessions map[string]*session
	calls    map[string]*pendingCall
}

// NewHub makes a hub.
func NewHub(e *engine.Engine, authority *auth.Authority, vault *auth.Vault) *Hub {
	return &Hub{engine: e, authority: authority, vault: vault, sessions: map[string]*session{}, calls: map[string]*pendingCall{}}
}

// Join gives a certificate for a join token. Repeating it with the same key is safe.
func (h *Hub) Join(w http.ResponseWriter, r *http.Request) error {
	var join link.Join
	if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxJoinBytes), &join); err != nil {
		return api.Errorf(api.Invalid, "the request is not a join of %d KiB at most", maxJoinBytes>>10)
	}
	if token, ok := h.engine.Token(auth.Hash([]byte(join.Secret))); !ok || !token.Join || token.Expired(state.Present().Now) {
		return api.Errorf(api.Unauthorized, "the join token has expired or is not this cluster's; create a new one")
	}
	if err := spec.CheckName(join.Name); err != nil {
		return api.Errorf(api.Invalid, "the node's name: %v", err)
	}
	if err := h.Release.Admits(link.ReleaseOf(r.URL.Query())); err != nil {
		return err
	}
	r = engine.Audited(r, api.AuditEntry{By: "node/" + join.Name, Action: "joinNode", Name: join.Name})
	certificate, keyHash, err := h.authority.SignNode(join.Name, join.CSR)
	if err != nil {
		return api.Errorf(api.Invalid, "the certificate request cannot be read: %v", err)
	}
	if err := h.engine.Write(r.Context(), func(s *state.State, at state.Moment) error {
		return admit(s, &state.Node{Name: join.Name, KeyHash: keyHash}, at)
	}); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, link.Joined{Certificate: certificate, CA: h.authority.PEM()})
	return nil
}

func admit(s *state.State, node *state.Node, at state.Moment) error {
	if known := s.Nodes[node.Name]; known != nil {
		if known.KeyHash != node.KeyHash {
			return api.Errorf(api.Conflict, "another machine has joined as %s; give this one another name", node.Name)
		}
		return nil
	}
	taken := map[netip.Prefix]bool{}
	for _, n := range s.Nodes {
		taken[n.Subnet] = true
	}
	first := s.Cluster.Subnet.Addr().As4()
	for i := range uint32(1) << (SubnetBits - s.Cluster.Subnet.Bits()) {
		var address [4]byte
		binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(first[:])+i<<(32-SubnetBits))
		if node.Subnet = netip.PrefixFrom(netip.AddrFrom4(address), SubnetBits); !taken[node.Subnet] {
			s.AddNode(node, at.Now)
			s.TouchNode(node)
			return nil
		}
	}
	return api.Errorf(api.Conflict, "the cluster's subnet %s has room for no more than its %d nodes", s.Cluster.Subnet, len(s.Nodes))
}

// Identify names the node that has made a request.
func (h *Hub) Identify(r *http.Request) (string, error) {
	name, keyHash, ok := auth.Peer(r.TLS)
	return name, h.engine.Read(func(s *state.State) error {
		if node := s.Nodes[name]; !ok || node == nil || node.KeyHash != keyHash {
			return api.Errorf(api.Unauthorized, "this needs the certificate of a node that has joined; join with a join token")
		}
		return nil
	})
}

// MayPull reports whether a request comes from a node with a live pod of a pushed image.
func (h *Hub) MayPull(r *http.Request, digest string) (allowed bool) {
	name, err := h.Identify(r)
	if err == nil {
		err = h.engine.Read(func(s *state.State) error {
			for _, u := range s.Nodes[name].Units {
				if allowed = u.Pod.Live() && slices.Contains(u.Content().PushedImages(), digest); allowed {
					break
				}
			}
			return nil
		})
	}
	return err == nil && allowed
}
