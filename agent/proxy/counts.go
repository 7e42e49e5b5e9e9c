package proxy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/network/ingress"
)

const (
	// reportTimeout bounds a reading's wait for the proxies' latest counts. What comes later is in the next reading.
	reportTimeout = 500 * time.Millisecond
	// maxIncrease bounds what one event adds to a count. It is more than a proxy can answer while its agent is away for a month.
	maxIncrease = 1 << 42
)

// RouteName names a route as users do.
type RouteName struct{ Namespace, Workload, Port string }

// RouteTotal is what all the node's proxies have answered on a route, since the agent learned of it.
type RouteTotal struct {
	RouteName
	ingress.Counts
}

// Totals lists every route, in order. No count falls while its route exists, whatever becomes of the proxies.
func (m *Manager) Totals(ctx context.Context) []RouteTotal {
	m.awaitCounts(ctx)
	m.mu.Lock()
	// A workload that is being deleted may share its name with a new one.
	byName := map[RouteName]ingress.Counts{}
	for id, service := range m.routes.Services {
		for _, route := range service.Routes {
			name := RouteName{service.Namespace, service.Name, route.Port}
			byName[name] = addCounts(byName[name], m.totals[id][route.Port], ^uint64(0))
		}
	}
	m.mu.Unlock()
	totals := make([]RouteTotal, 0, len(byName))
	for name, counts := range byName {
		totals = append(totals, RouteTotal{name, counts})
	}
	slices.SortFunc(totals, func(a, b RouteTotal) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Port, b.Port))
	})
	return totals
}

// awaitCounts has each proxy send what it has counted so far.
func (m *Manager) awaitCounts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	asked := map[*instance]chan struct{}{}
	m.mu.Lock()
	for _, i := range m.instances {
		if i.sent > 0 {
			asked[i] = i.askForCounts()
		}
	}
	m.mu.Unlock()
	for i, counted := range asked {
		select {
		case <-counted:
		case <-i.ended:
		case <-ctx.Done():
		}
	}
}

// addToTotals passes over the routes that the agent does not know, so a proxy can add no series. The mutex is held.
func (m *Manager) addToTotals(reported []ingress.RouteCounts) {
	for _, route := range reported {
		if !hasRoute(m.routes.Services[route.WorkloadID], route.Port) {
			continue
		}
		if m.totals[route.WorkloadID] == nil {
			m.totals[route.WorkloadID] = map[string]ingress.Counts{}
		}
		byPort := m.totals[route.WorkloadID]
		byPort[route.Port] = addCounts(byPort[route.Port], route.Counts, maxIncrease)
	}
}

// pruneTotals forgets the routes that a change removes. The mutex is held.
func (m *Manager) pruneTotals(change ingress.Change) {
	for id, service := range change.Services {
		maps.DeleteFunc(m.totals[id], func(port string, _ ingress.Counts) bool { return !hasRoute(service, port) })
		if service == nil {
			delete(m.totals, id)
		}
	}
}

func hasRoute(service *ingress.Service, port string) bool {
	return service != nil && slices.ContainsFunc(service.Routes, func(route ingress.Route) bool { return route.Port == port })
}

// addCounts adds no more than a limit to any one count.
func addCounts(sum, more ingress.Counts, limit uint64) ingress.Counts {
	for i, count := range more.Answers {
		sum.Answers[i] += min(count, limit)
	}
	for i, count := range more.Latencies {
		sum.Latencies[i] += min(count, limit)
	}
	for i, count := range more.Failures {
		sum.Failures[i] += min(count, limit)
	}
	sum.LatencyMicroseconds += min(more.LatencyMicroseconds, limit)
	return sum
}
