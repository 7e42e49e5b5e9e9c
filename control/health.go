package control

import (
	"context"
	"fmt"
	"net/http"

	"github.com/zero/zero/control/state"
)

// health returns only once the engine has made a turn, and then says how control is doing.
func (p *process) health(ctx context.Context) string {
	s := p.active.Load()
	if s == nil {
		return "Standing by to serve at " + p.url
	}
	view, err := s.Engine.Update(ctx, func(*state.Tx) error { return nil })
	if err != nil {
		return err.Error()
	}
	connected := 0
	for _, node := range state.Nodes.All(view) {
		if node.Connected() {
			connected++
		}
	}
	return fmt.Sprintf("Serving at %s; nodes connected: %d of %d", s.URL, connected, state.Nodes.Len(view))
}

// serveMetrics has none to give for a standby.
func (p *process) serveMetrics(w http.ResponseWriter, r *http.Request) {
	if s := p.active.Load(); s != nil {
		s.Metrics().ServeHTTP(w, r)
	}
}
