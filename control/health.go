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
	var status string
	if err := s.Engine.Write(ctx, func(cluster *state.State, _ state.Moment) error {
		connected := 0
		for _, node := range cluster.Nodes {
			if node.Connected {
				connected++
			}
		}
		status = fmt.Sprintf("Serving at %s; nodes connected: %d of %d", s.URL, connected, len(cluster.Nodes))
		return nil
	}); err != nil {
		return err.Error()
	}
	return status
}

// serveMetrics has none to give for a standby.
func (p *process) serveMetrics(w http.ResponseWriter, r *http.Request) {
	if s := p.active.Load(); s != nil {
		s.Metrics().ServeHTTP(w, r)
	}
}
