package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

var (
	units = storedTable(kindUnit, func(_ string, u *UnitRow) []object { return []object{{key: u.ID, record: u.Unit}} })
	// Units are by their workload's key and their order, so each workload's come oldest first.
	Units = units.Rows
)

// UnitRow is all that control has of one unit.
type UnitRow struct {
	*record.Unit
	WorkloadKey string
	// Report is never nil. It is zero until the unit's pod has been reported.
	Report   *PodReport
	Progress Progress
	// Use is what its live pod counts for toward the namespace's caps.
	Use api.Use

	row string // its key in Units
}

// PodReport is what an agent has last said of a pod. It is not stored, but for the end.
type PodReport struct {
	link.PodStatus
	// ReadySince is when the pod was first seen ready without a break or a restart of a container.
	ReadySince time.Time
	// WasBusy means that it has said so at some time.
	WasBusy bool
	// UnacknowledgedEvents is how many the agent has repeated in it.
	UnacknowledgedEvents int
	Denials              []link.Denial
}

var noReport = new(PodReport)

// Progress is how far this control process has come with a unit. It is found out again after a restart.
type Progress struct {
	// Unplaced says why no node took the unit when it was last tried. Its reason is empty if one did.
	Unplaced PlacementFailure
	// UnreadySince is when the unit began to wait for a proven and ready pod. Overdue means that stall_seconds have passed since.
	UnreadySince time.Time
	Overdue      bool
	// ClaimConfirmed means that the pod's files show the unit's allocation.
	ClaimConfirmed bool
	// ClaimDeadline is when an unconfirmed claim is given up. It is zero after a restart, when the caller may have had it.
	ClaimDeadline time.Time
	// Requests wait for the confirmation.
	Requests []*AllocationRequest
	// Joins are those of the allocation that callers wait or have waited for, and that its node has not answered.
	Joins []PendingJoin
	// Silent means that its node has let a join's deadline pass, and has not answered since.
	Silent bool
}

// PendingJoin is a join that waits for its node's answer.
type PendingJoin struct {
	Number   int
	Deadline time.Time
	// Inherited means that an earlier control process offered it, so that a caller may have had it.
	Inherited bool
	Requests  []*AllocationRequest
}

// PlacementFailure is why no node takes a pod.
type PlacementFailure struct {
	Reason string
	// Transient means that room is on its way: a pod is stopping, or a node is reconnecting.
	Transient bool
	// NeverFits means that the pod would fit on no node even if all were empty.
	NeverFits bool
}

// Failed reports whether there is a failure.
func (f PlacementFailure) Failed() bool { return f.Reason != "" }

// Blocked reports whether there is one that will not pass by itself.
func (f PlacementFailure) Blocked() bool { return f.Failed() && !f.Transient }

// Unit is a unit's row, joined with the rows that it refers to. Each lookup makes a new one, and a Tx's methods keep the one
// that they are given up to date.
type Unit struct {
	*UnitRow
	Workload *Workload
	// Node is that of its pod, or nil. Its room may be out of date.
	Node *Node
}

func (u *UnitRow) revision(w *record.Workload) int {
	switch {
	case u.Run != nil:
		return u.Run.Revision
	case u.Pod != nil:
		return u.Pod.Revision
	}
	return cmp.Or(u.Fallback, w.Target())
}

// Revision is the one that the unit's pod runs, or will run.
func (u *Unit) Revision() int { return u.revision(u.Workload.Workload) }

// DrainSeconds is how long a stop waits for the unit's pod while it is protected.
func (u *Unit) DrainSeconds() int {
	return *cmp.Or(u.Pod.DrainSeconds, u.Workload.Settings.DrainTimeoutSeconds)
}

// Content is what the unit's pod runs, or will run.
func (u *Unit) Content() *Content { return u.Workload.Contents[u.Revision()] }

// OwnContent is what the unit's next pod takes, with the unit's own limits.
func (u *Unit) OwnContent() *Content { return u.Content().WithLimits(u.Values.Limits) }

// Outdated reports whether a revision or a restart has come since the unit's live pod was made.
func (u *Unit) Outdated() bool {
	return u.Pod.Live() && u.Stopped == "" && (u.Pod.Revision != u.Workload.Target() || u.Pod.Restarts != u.Workload.Restarts)
}

// Path names the unit as its pods' statuses do.
func (u *Unit) Path() string { return link.UnitPath(u.Workload.Namespace, u.Workload.Name, u.Key) }

// Join gives a row with what it refers to. The row's workload must exist.
func (v View) Join(row *UnitRow) *Unit {
	u := &Unit{UnitRow: row, Workload: Workloads.Get(v, row.WorkloadKey)}
	if row.Pod != nil {
		u.Node = Nodes.Get(v, row.Pod.Node)
	}
	return u
}

// UnitsOf lists a workload's units, oldest first.
func (v View) UnitsOf(w *Workload) []*Unit {
	count := v.CountUnits(w)
	joined, list, nodes := make([]Unit, 0, count), make([]*Unit, 0, count), map[string]*Node{}
	for _, row := range Units.From(v, w.Key+"/", "") {
		u := Unit{UnitRow: row, Workload: w}
		if row.Pod != nil {
			u.Node = nodes[row.Pod.Node]
			if u.Node == nil {
				u.Node = Nodes.Get(v, row.Pod.Node)
				nodes[row.Pod.Node] = u.Node
			}
		}
		joined = append(joined, u)
		list = append(list, &joined[len(joined)-1])
	}
	return list
}

// AddUnit stores a new unit of a workload, after its others. It has no pod.
func (tx *Tx) AddUnit(w *Workload, unit record.Unit) *Unit {
	unit.WorkloadID = w.ID
	if last := Units.Last(tx, w.Key+"/"); last != nil {
		unit.Order = last.Order + 1
	}
	u := &Unit{Workload: w}
	tx.putUnit(u, newUnitRow(w.Key, &unit))
	return u
}

func newUnitRow(workloadKey string, unit *record.Unit) *UnitRow {
	return &UnitRow{Unit: unit, WorkloadKey: workloadKey, Report: noReport, row: workloadKey + "/" + NumberKey(unit.Order)}
}

// UpdateUnit changes a unit's record. A unit that gets another pod, or none, loses the last one's report, and that pod becomes history.
func (tx *Tx) UpdateUnit(u *Unit, change func(*record.Unit)) {
	row := *Units.Get(tx, u.row)
	before := row.Pod
	row.Unit = row.Clone()
	change(row.Unit)
	if before == nil || row.Pod == nil || before.ID != row.Pod.ID {
		row.Report, row.Use = noReport, api.Use{}
		if before != nil {
			tx.rememberPod(&row, before)
		}
	}
	tx.putUnit(u, &row)
}

// SetReport replaces what is known of a unit's pod.
func (tx *Tx) SetReport(u *Unit, report PodReport) {
	row := *Units.Get(tx, u.row)
	row.Report = &report
	tx.putUnit(u, &row)
}

// UpdateProgress changes a unit's.
func (tx *Tx) UpdateProgress(u *Unit, change func(*Progress)) {
	row := *Units.Get(tx, u.row)
	change(&row.Progress)
	tx.putUnit(u, &row)
}

// RemoveUnit forgets a unit that has no pod.
func (tx *Tx) RemoveUnit(u *Unit) { tx.indexUnit(units.Delete(tx, u.row), nil) }

func (tx *Tx) putUnit(u *Unit, row *UnitRow) {
	if !row.Pod.Live() {
		row.Use = api.Use{}
	} else if row.Use.Units == 0 { // a pod's limits never change
		row.Use = u.Workload.Contents[row.Pod.Revision].WithLimits(row.Pod.Values.Limits).Use
	}
	old := units.Put(tx, row.row, row)
	u.UnitRow, u.Node = row, nil
	if row.Pod != nil {
		u.Node = Nodes.Get(tx, row.Pod.Node)
	}
	tx.indexUnit(old, row)
	tx.indexAllocatable(row.row, u)
	tx.indexJoinable(row.row, u)
}

// PinsInUse lists the secrets of a workload's current revision, and then those of the earlier ones that live pods still run.
func (v View) PinsInUse(w *Workload) []spec.Pin {
	pins := slices.Clone(w.Current().Pins)
	if len(w.Contents) == 1 {
		return pins
	}
	seen := map[int]bool{w.Revision: true}
	for _, u := range v.UnitsOf(w) {
		if u.Pod.Live() && !seen[u.Pod.Revision] {
			seen[u.Pod.Revision] = true
			pins = append(pins, w.Contents[u.Pod.Revision].Pins...)
		}
	}
	return pins
}
