// Package transition has the steps of a unit's life that several parts of control take, each with its event.
package transition

import (
	"cmp"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// AddUnit stores a new unit, as yet without a pod.
func AddUnit(tx *state.Tx, w *state.Workload, fields record.Unit) *state.Unit {
	fields.CreatedAt = tx.Now
	if fields.ID == "" {
		fields.ID = tx.NewID()
	}
	if w.Stateful { // an earlier unit may have had its key, and a late release must not end this one's allocation
		fields.Generation = state.Workloads.Get(tx, w.Key).Generation
	}
	u := tx.AddUnit(w, fields)
	tx.Emit(u, unit.EventCreated, unit.EventData{Keyed: new(u.Keyed), Labels: u.Labels}, tx.Now)
	return u
}

// RemoveUnit forgets a unit that has no live pod.
func RemoveUnit(tx *state.Tx, u *state.Unit) {
	Withdraw(tx, u)
	tx.RemoveUnit(u)
	tx.Emit(u, unit.EventDeleted, unit.EventData{}, tx.Now)
	if w := state.Workloads.Get(tx, u.WorkloadKey); w.Stateful && u.Generation > w.Generation {
		tx.UpdateWorkload(w.Key, func(w *record.Workload) { w.Generation = u.Generation })
	}
}

// StopPod tells a unit's pod to stop, if it has one that is still wanted.
func StopPod(tx *state.Tx, u *state.Unit, reason string) {
	if u.Pod.Wanted() {
		tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.Stop = reason })
	}
}

// Drain is StopPod with a limit, unless that is nil, on how long the stop waits for a protected unit. It can cut a drain short.
func Drain(tx *state.Tx, u *state.Unit, reason string, seconds *int) {
	if u.Pod.Live() && seconds != nil && *seconds < u.DrainSeconds() {
		tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.DrainSeconds = seconds })
	}
	StopPod(tx, u, reason)
}

// EndPod records how a live pod ended, which frees its room.
func EndPod(tx *state.Tx, u *state.Unit, end link.PodStatus) {
	tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.End, u.Pod.EndedAt = &end, tx.Now })
	tx.SetReport(u, state.PodReport{PodStatus: end, WasBusy: u.Report.WasBusy, Denials: u.Report.Denials})
	tx.Emit(u, unit.EventStopped, unit.EventData{Reason: cmp.Or(u.Pod.Stop, end.Lifecycle.Draining, "node_gone")}, tx.Now)
}

// Withdraw takes an ended pod from its unit, if it has one.
func Withdraw(tx *state.Tx, u *state.Unit) {
	if u.Pod != nil {
		tx.UpdateUnit(u, func(u *record.Unit) { u.Pod = nil })
	}
}

// The reasons for which control stops a pod, besides those that the contract names.
const (
	StopRollout   = "rollout"
	StopScaleDown = "scale_down"
	StopRestart   = "restart"
	StopDelete    = "delete"
	StopTimeout   = "timeout"
	StopReplaced  = "replaced"
	StopCancelled = "cancelled"
	StopNodeDrain = "node_drain"
	StopSuspend   = "suspend"
)
