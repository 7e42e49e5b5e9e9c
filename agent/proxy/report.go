package proxy

import (
	"context"
	"slices"
	"time"

	"github.com/zero/zero/internal/loop"
)

const (
	// countsInterval bounds the counts that a killed proxy takes with it.
	countsInterval = time.Second
	// accessInterval gathers a busy proxy's lines into few messages.
	accessInterval = 20 * time.Millisecond
	// routesPerEvent keeps an event well within maxEventBytes.
	routesPerEvent = 4096
	// lastReportTimeout keeps an agent that does not read from holding up a proxy's exit.
	lastReportTimeout = 5 * time.Second
)

// reportTraffic sends an agent the counts and the access logs until the context ends. Without an agent, they wait.
func (s *server) reportTraffic(ctx context.Context, agent *session) {
	ticker := time.NewTicker(countsInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			s.sendCounts(agent)
		case <-s.access.added:
			s.sendAccess(agent)
			loop.Sleep(ctx, accessInterval)
		}
	}
}

// sendCounts returns only once all earlier counts are sent, whoever took them. So does sendAccess.
func (s *server) sendCounts(agent *session) {
	s.sendingCounts.Lock()
	defer s.sendingCounts.Unlock()
	for counts := range slices.Chunk(s.proxy.TakeCounts(), routesPerEvent) {
		agent.send(Event{Counts: counts})
	}
}

func (s *server) sendAccess(agent *session) {
	s.sendingAccess.Lock()
	defer s.sendingAccess.Unlock()
	for _, batch := range s.access.take() {
		if !agent.send(Event{Access: batch}) {
			s.access.add(*batch) // for the next agent
		}
	}
}

func (s *server) sendLastReport() {
	if agent := s.reportsTo.Load(); agent != nil {
		_ = agent.conn.SetWriteDeadline(time.Now().Add(lastReportTimeout)) // the agent may have left
		s.sendCounts(agent)
		s.sendAccess(agent)
		agent.send(Event{Last: true})
	}
}
