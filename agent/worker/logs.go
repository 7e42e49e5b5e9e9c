package worker

import (
	"path/filepath"
	"strings"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/runtime/logs"
	"github.com/zero/zero/schemas/spec"
)

// logDir names the pod for log shippers. No part of the name has an underscore.
func (s *snapshot) logDir(container ...string) string {
	a := &s.Assignment
	return filepath.Join(s.Layout.Stored(host.Logs), strings.Join([]string{a.Namespace, a.Workload, a.UnitKey, a.Pod}, "_"),
		filepath.Join(container...))
}

// PodOfLogDir is the pod that a directory of the node's logs belongs to.
func PodOfLogDir(name string) string { return name[strings.LastIndexByte(name, '_')+1:] }

// LogDir is where a container's log is kept.
func (w *Worker) LogDir(container string) (string, error) {
	s := w.saved.Load()
	_, err := s.container(container)
	return s.logDir(container), err
}

// LogOwner is the workload that the pod's logs belong to.
func (w *Worker) LogOwner() logs.Owner {
	a := &w.saved.Load().Assignment
	return logs.Owner{NamespaceID: a.NamespaceID, WorkloadID: a.WorkloadID, Workload: a.Workload}
}

// Logs describes the pod's logs.
func (w *Worker) Logs() *logs.Pod {
	s := w.saved.Load()
	described := &logs.Pod{Dir: s.logDir(), Owner: w.LogOwner(), ID: s.Pod.ID, Unit: s.Assignment.UnitKey, Ended: s.Pod.Stage == pod.Ended}
	for i, c := range s.Pod.Spec.Containers {
		run := &s.Pod.Containers[i]
		described.Containers = append(described.Containers,
			logs.Container{Name: c.Name, LastRun: logs.Run{From: run.LastRunFrom, Until: run.LastRunUntil}})
		if c.Role == spec.Main && described.Main == "" {
			described.Main = c.Name
		}
	}
	return described
}
