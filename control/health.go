package control

import (
	"context"
	"fmt"

	"github.com/zero/zero/control/server"
	"github.com/zero/zero/control/state"
)

// health returns only once the engine has made a turn, and then says how control is doing.
func health(ctx context.Context, s *server.Server) string {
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
