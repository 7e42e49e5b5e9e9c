package proxy

import (
	"slices"
	"time"

	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/runtime/logs"
)

// retireInterval is how often the open access logs are checked for their age.
const retireInterval = time.Hour

func logsAccess(service *ingress.Service) bool {
	return service != nil && slices.ContainsFunc(service.Routes, func(route ingress.Route) bool { return route.AccessLog })
}

// loggingService gives nil unless a workload has asked for an access log.
func (m *Manager) loggingService(workloadID string) *ingress.Service {
	m.mu.Lock()
	defer m.mu.Unlock()
	if service := m.routes.Services[workloadID]; logsAccess(service) {
		return service
	}
	return nil
}

// noteLostAccess marks each access log where a proxy has ended without its last report.
func (m *Manager) noteLostAccess() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, service := range m.routes.Services {
		if logsAccess(service) {
			m.access.add(AccessBatch{WorkloadID: id, interrupted: true})
		}
	}
}

// WriteAccessLogs stores the proxies' lines until Run has returned. It has a goroutine of its own, so a slow disk holds up no change.
func (m *Manager) WriteAccessLogs(to *logs.AccessLogs) {
	defer to.Close()
	retire := time.NewTicker(retireInterval)
	defer retire.Stop()
	for last := false; !last; {
		select {
		case <-m.stopped:
			last = true
		case <-m.access.added:
		case now := <-retire.C:
			to.RetireOld(now)
		}
		for _, batch := range m.access.take() {
			m.writeAccess(to, batch)
		}
	}
}

func (m *Manager) writeAccess(to *logs.AccessLogs, batch *AccessBatch) {
	service := m.loggingService(batch.WorkloadID)
	if service == nil {
		return
	}
	written := logs.AccessBatch{Dropped: int(batch.Dropped), Interrupted: batch.interrupted}
	for _, line := range batch.Lines {
		written.Lines = append(written.Lines, logs.AccessLine{Time: line.EndedAt, Text: line.Line()})
	}
	to.Write(service.Namespace, logs.Owner{NamespaceID: service.NamespaceID, WorkloadID: batch.WorkloadID, Workload: service.Name,
		Access: true}, written)
}
