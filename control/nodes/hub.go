// Package nodes is control's end of the link: joining, sessions, and the calls that agents dial back for.
// A node is sent only its own pods, with their secrets and images, and can speak only of those.
package nodes

import (
	"net/http"
	"net/netip"
	"slices"
	"sync"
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

// Hub serves every node. Its handlers return an error only while it can still be the answer.
type Hub struct {
	// Release is control's own.
	Release link.Release
	// Addresses are control's own, which are no part of a pod's internet.
	Addresses []netip.Addr
	// PodTokenLife, unless 0, replaces the constant. Set it before the first session.
	PodTokenLife time.Duration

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
	join, err := readJoin(w, r)
	if err != nil {
		return err
	}
	if token, ok := h.engine.Token(auth.Hash([]byte(join.Secret))); !ok || !token.Join || token.Control || token.Expired(state.Present().Now) {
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
			return api.Errorf(api.Forbidden, "a renewal must be for the key that the node joined with; to change it, forget the node and join again")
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
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, link.Joined{Certificate: certificate, CA: h.authority.PEM()})
	return nil
}

func admit(s *state.State, node *state.Node, at state.Moment) (err error) {
	if known := s.Nodes[node.Name]; known != nil {
		if known.KeyHash != node.KeyHash {
			return api.Errorf(api.Conflict, "another machine has joined as %s; give this one another name, or run `zero node forget %[1]s` if that one is gone", node.Name)
		}
		return nil
	}
	if node.Subnet, err = s.TakeSubnet(); err == nil {
		s.AddNode(node, at.Now)
		s.TouchNode(node)
	}
	return err
}

// Identify names the node that has made a request.
func (h *Hub) Identify(r *http.Request) (string, error) {
	peer, err := h.pinned(r)
	if err == nil && peer.Expired {
		err = api.Errorf(api.Unauthorized, "the node's certificate has expired; its agent renews it")
	}
	return peer.Name, err
}

func (h *Hub) pinned(r *http.Request) (auth.Node, error) {
	peer, ok := auth.Peer(r.TLS)
	return peer, h.engine.Read(func(s *state.State) error {
		switch node := s.Nodes[peer.Name]; {
		case !ok:
			return api.Errorf(api.Unauthorized, "this needs the certificate of a node that has joined; join with a join token")
		case node == nil || node.KeyHash != peer.KeyHash:
			return api.Errorf(api.Unauthorized, "the node %s has been forgotten; join again with a new token and an empty directory", peer.Name)
		}
		return nil
	})
}

// MayPull reports whether a request comes from a node with a live pod of a pushed image.
func (h *Hub) MayPull(r *http.Request, digest string) (allowed bool) {
	name, err := h.Identify(r)
	if err == nil {
		err = h.engine.Read(func(s *state.State) error {
			node, err := s.Node(name)
			if err != nil {
				return err
			}
			for _, u := range node.Units {
				if allowed = u.Pod.Live() && slices.Contains(u.Content().PushedImages(), digest); allowed {
					break
				}
			}
			return nil
		})
	}
	return err == nil && allowed
}
