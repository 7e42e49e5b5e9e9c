package reconcile

import (
	"reflect"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// lostAfter is how long a node may be silent before its units count as lost.
const lostAfter = 10 * time.Second

// Report takes in what a node says. It can speak only of its own pods, and cannot take an end back.
// The first report of a session is the whole truth: a pod that it leaves out has not been started.
func Report(s *state.State, n *state.Node, report link.Report, now time.Time) {
	if report.Host != nil && !reflect.DeepEqual(report.Host, n.Host) {
		n.Host = report.Host
		s.SaveNode(n)
	}
	if report.Storage != nil {
		s.ReportStorage(n, report.Storage, now)
	}
	listed := make(map[string]bool, len(report.Pods))
	for _, status := range report.Pods {
		listed[status.Pod] = true
		if u := n.Units[status.Pod]; u != nil && u.Pod.Live() {
			observe(s, u, status, now)
		}
	}
	if n.Connected || n.Host == nil {
		return
	}
	for id, u := range n.Units {
		if !listed[id] && u.Pod.Live() {
			observe(s, u, link.PodStatus{}, now)
		}
	}
	n.Connected, n.Lost = true, false
	s.TouchNode(n)
}

func observe(s *state.State, u *state.Unit, status link.PodStatus, now time.Time) {
	s.Touch(u.Workload)
	status.Ready = status.Ready && status.Phase == link.Running
	switch pod := u.Pod; {
	case status.Phase.Ended():
		s.EndPod(u, status, now)
	case status.Ready:
		pod.WasReady, u.Losses = true, 0
	case pod.Status.Ready:
		pod.UnreadySince = now
	}
	u.Pod.Status = status
}

// Disconnect notes that a node has no session, and when it was last heard.
func Disconnect(s *state.State, n *state.Node, heard time.Time) {
	if n.Connected {
		n.Connected, n.SilentSince = false, heard
		s.TouchNode(n)
	}
}

// Silence marks the nodes that have been silent for too long. It returns when the next one will have been, or zero.
func Silence(s *state.State, now time.Time) (wake time.Time) {
	p := pass{Moment: state.Moment{Now: now}}
	for _, n := range s.Nodes {
		if !n.Connected && !n.Lost && p.reached(n.SilentSince.Add(lostAfter)) {
			n.Lost = true
			s.TouchNode(n)
		}
	}
	return p.wake
}
