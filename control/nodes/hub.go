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
	"github.com/zero/zero/control/preauth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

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

func answer[T any](w http.ResponseWriter, value T) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, value) // fails only if the node has gone
	return nil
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
			return api.Errorf(api.Unauthorized, "the node %s has been forgotten; join again with a new token and an empty directory",
				peer.Name)
		}
		preauth.Admit(r)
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
				allowed = u.Pod.Live() && slices.Contains(u.Content().PushedImages(), digest)
				if allowed {
					break
				}
			}
			return nil
		})
	}
	return err == nil && allowed
}
