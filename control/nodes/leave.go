package nodes

import (
	"fmt"
	"net/http"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Leave lets a node drain itself, or undo that. It cannot undo an operator's drain.
func (h *Hub) Leave(w http.ResponseWriter, r *http.Request) error {
	peer, err := h.pinned(r) // one that was off for long has yet to renew its certificate
	leaves := r.Method == http.MethodPost
	if leaves && peer.Name != "" && api.Is(err, api.Unauthorized) { // a node that was forgotten has nothing to drain
		return answer(w, link.Leaving{})
	} else if err != nil {
		return err
	}
	entry := api.AuditEntry{By: "node/" + peer.Name, Action: api.UndrainNode.Name, Name: peer.Name, Detail: "zero install"}
	if leaves {
		entry.Action, entry.Detail = api.DrainNode.Name, "zero uninstall"
	}
	if err := h.engine.Write(engine.Audited(r, entry).Context(), func(s *state.State, _ state.Moment) error {
		n, err := s.Node(peer.Name)
		if err == nil && (leaves && !n.Draining || !leaves && n.Uninstalled) {
			n.Draining, n.Uninstalled = leaves, leaves
			s.SaveNode(n)
		}
		return err
	}); err != nil {
		return err
	}
	var leaving link.Leaving
	if err := h.engine.Read(func(s *state.State) error {
		n, err := s.Node(peer.Name)
		if err == nil {
			leaving = progress(s, n)
		}
		return err
	}); err != nil {
		return err
	}
	return answer(w, leaving)
}

func progress(s *state.State, n *state.Node) link.Leaving {
	for _, other := range s.Nodes {
		if other != n && !other.Lost && !other.Draining {
			return link.Leaving{Pods: n.Reserved.Pods, Reason: status.Node(s, n).Reason}
		}
	}
	var leaving link.Leaving
	for _, u := range n.Units {
		if u.Protected() {
			leaving.Reason = fmt.Sprintf("a unit of %s/%s is busy or allocated", u.Workload.Namespace, u.Workload.Name)
		}
		if u.Protected() || u.Pod.Live() && !u.Pod.Wanted() {
			leaving.Pods++
		}
	}
	return leaving
}
