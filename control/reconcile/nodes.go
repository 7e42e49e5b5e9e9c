package reconcile

import (
	"reflect"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// Report takes in what a node says. It can speak only of its own pods, and cannot take an end back.
// The first report of a session is the whole truth: a pod that it leaves out has not been started.
func Report(s *state.State, n *state.Node, report link.Report, now time.Time) {
	if !rejoin(s, n, report, now) {
		return
	}
	if report.Host != nil && !reflect.DeepEqual(report.Host, n.Host) {
		n.Host = report.Host
		s.SaveNode(n)
	}
	if report.Storage != nil {
		s.ReportStorage(n, report.Storage, now)
	}
	if report.Network != nil {
		reportNetwork(s, n, report.Network)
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
	n.Connected, n.Lost, n.Abandoned, n.HungUp = true, false, false, false
	if n.Unbalanced {
		n.Unbalanced = false
		s.SaveNode(n)
	}
	s.TouchNode(n)
}

func observe(s *state.State, u *state.Unit, status link.PodStatus, now time.Time) {
	status.Ready = status.Ready && status.Phase == link.Running
	if onlyLife(&u.Pod.Status, &status) {
		s.TouchSoon(u.Workload)
	} else {
		s.Touch(u.Workload)
	}
	// An allocation that this confirms is answered with the unit's address, which a control that has just started lacks.
	wasReady := u.Pod.Status.Ready
	u.Pod.Status = status
	observeLife(s, u, status, now)
	status.Life.Events, status.Life.Claim, status.Unit = nil, nil, ""
	switch pod := u.Pod; {
	case status.Phase.Ended():
		s.EndPod(u, status, now)
	case status.Ready:
		pod.WasReady, u.Losses = true, 0
	case wasReady:
		pod.UnreadySince = now
	}
	u.Pod.Status = status
	s.Shelve(u)
	var serving state.Serving
	if s.Nodes[u.Pod.Node].Subnet.Contains(status.Address) {
		serving = state.Serving{Address: status.Address, Ready: status.Ready && isOpenLife(status.Life)}
	}
	s.SetServing(u, serving)
}
