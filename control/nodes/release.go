package nodes

import (
	"cmp"
	"net/http"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// checkRelease refuses an agent that shares no protocol with control, and leaves the cause where the list of nodes shows it.
func (h *Hub) checkRelease(r *http.Request, name string) error {
	refusal, cause := h.Release.Admits(link.ReleaseOf(r.URL.Query())), ""
	if refusal != nil {
		cause = refusal.Error()
	}
	return cmp.Or(refusal, h.engine.Write(r.Context(), func(s *state.State, _ state.Moment) error {
		if node := s.Nodes[name]; node != nil {
			node.Refused = cause
		}
		return nil
	}))
}
