// Package status derives what the API shows of units and workloads from control's half and the agents' half.
package status

import (
	"cmp"
	"fmt"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Unit describes a unit.
func Unit(s state.View, u *state.Unit) api.Unit {
	shown := api.Unit{ID: u.ID, Key: u.Key, Revision: u.Revision(), Node: cmp.Or(u.Home, s.VolumesNode(u)), CreatedAt: u.CreatedAt.UTC()}
	shown.State, shown.Reason = unitState(s, u)
	shown.From, shown.DeleteVolumes = u.From, u.DeleteVolumes
	shown.LastOutput = lastOutput(u, shown.State)
	showLifecycle(&shown, u)
	if pod := u.Pod; pod != nil {
		shown.Pod, shown.Node, shown.Containers = pod.ID, pod.Node, u.Report.Containers
		shown.Revision = cmp.Or(u.Report.Revision, pod.Revision)
		if address := u.Report.Address; pod.Live() && address.IsValid() {
			shown.Address = address
			shown.Ports = Ports(u)
		}
	}
	if run := u.Run; run != nil {
		shown.Run = &api.Run{
			Trigger: run.Trigger, ScheduledAt: run.ScheduledAt, Attempts: run.Attempts, FinishedAt: run.FinishedAt.UTC(),
			Override: run.Override,
		}
		if run.Finished() && u.Pod != nil {
			shown.Run.ExitCode = u.Pod.End.ExitCode
		}
	}
	return shown
}

// lastOutput goes with the states whose reason is the pod's own.
func lastOutput(u *state.Unit, shown api.UnitState) string {
	if u.Pod == nil || shown != api.UnitStarting && shown != api.UnitFailed {
		return ""
	}
	return u.Report.LastOutput
}

// Ports says where a unit's live pod serves each of its numbered listens: a public one at its node's public address.
func Ports(u *state.Unit) (ports []api.Port) {
	public := u.Node.PublicAddress()
	for _, listen := range u.Content().Pod.WithLeases(u.Pod.Leases).NumberedListens() {
		port := api.Port{Name: listen.Name, Protocol: listen.Protocol, Host: u.Report.Address.String(), Port: int(listen.Port)}
		if listen.OpensPort() && public.IsValid() {
			port.Host, port.Port, port.Public = public.String(), cmp.Or(listen.Public.Port, int(u.Pod.Leases[listen.Name])), true
		}
		ports = append(ports, port)
	}
	return ports
}

func unitState(s state.View, u *state.Unit) (api.UnitState, string) {
	pod := u.Pod
	switch {
	case u.Run != nil && u.Run.Finished() && u.Run.Failure == "":
		return api.UnitSucceeded, ""
	case u.Run != nil && u.Run.Finished():
		return api.UnitFailed, u.Run.Failure
	case u.ForkFailure != "":
		return api.UnitFailed, fmt.Sprintf("the volumes of %s were not copied: %s; delete this unit, and fork again", u.From, u.ForkFailure)
	case u.Stopped != "" && !pod.Live():
		return api.UnitStopped, stoppedReason(u)
	case s.Paused():
		return api.UnitPending, state.PausedReason
	case u.Workload.Suspended && !pod.Live() && u.Run != nil:
		return api.UnitPending, "waiting for its job to be resumed"
	case u.Workload.Suspended && pod == nil:
		return api.UnitStopped, "its workload is suspended"
	case pod == nil && u.Run == nil && !u.Progress.Unplaced.Failed():
		return api.UnitPending, "waiting for a node to be chosen"
	case pod == nil && u.Progress.Unplaced.Failed() && lostHome(s, u) != nil:
		return api.UnitLost, lostVolumesReason(s, lostHome(s, u))
	case pod == nil && u.Progress.Unplaced.Failed():
		return api.UnitPending, u.Progress.Unplaced.Reason
	case pod == nil:
		return api.UnitPending, "waiting for the run that it replaces to stop"
	case !pod.Live():
		return endedState(u)
	}
	switch node := u.Node; {
	case node.Lost():
		return api.UnitLost, lostReason(s, u)
	case pod.Stop != "":
		return api.UnitDraining, drainReason(u)
	case u.Report.Phase == link.Stopping:
		return api.UnitDraining, cmp.Or(u.Report.Reason, "stopping")
	case u.Report.Ready:
		return api.UnitReady, ""
	case u.Report.Phase == "" && node.Connected():
		return api.UnitStarting, "setting the pod up"
	case u.Report.Phase == "":
		return api.UnitStarting, fmt.Sprintf("waiting for the node %s to report", node.Name)
	}
	return api.UnitStarting, cmp.Or(u.Report.Reason, "not ready yet")
}

func endedState(u *state.Unit) (api.UnitState, string) {
	end := u.Pod.End
	reason := cmp.Or(end.Reason, "its pod "+string(end.Phase))
	switch {
	case u.Run != nil:
		return api.UnitPending, fmt.Sprintf("attempt %d failed, and another follows shortly: %s", u.Run.Attempts, reason)
	case !reconcile.Finished(u):
		return api.UnitPending, "a new pod follows shortly: " + reason
	case end.Phase == link.Succeeded:
		return api.UnitSucceeded, ""
	}
	return api.UnitFailed, reason
}
