package state

import (
	"cmp"
	"iter"
	"reflect"
	"slices"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

var (
	// joinable indexes the allocations that callers can join by workload, counter and label, and then by their room.
	// So finding the fullest that has enough costs the same in a pool of any size.
	joinable = db.NewTable[string]()
	// joinableEntries holds, by a unit's key in Units, what it has in that index.
	joinableEntries = db.NewTable[*joinableEntry]()
	// takesInFlight leads to the units whose nodes owe an answer to a take, by workload and the ID of the oldest such request.
	takesInFlight = db.NewTable[string]()
	// silentUnits leads to those whose Progress is Silent, by their keys in Units.
	silentUnits = db.NewTable[string]()
)

type joinableEntry struct {
	published *unit.Published
	keys      []string
}

// ShownLabels are those that callers have given the unit, over those that its pod has published.
func (u *UnitRow) ShownLabels() map[string]string {
	return u.Report.Lifecycle.Published.Under(u.EffectiveLabels())
}

// Shared reports whether the unit has an allocation that began with a take, or that its pod asked for.
func (u *UnitRow) Shared() bool { return u.Allocation != nil && u.Allocation.Joinable() }

// Joinable reports whether a caller may join the unit's allocation, if that has room.
func (u *Unit) Joinable() bool {
	return u.Shared() && u.Accepting() && !u.Progress.Silent && u.Node.Connected()
}

// ExpectedCounts are the unit's counters and lists as they will be once its node has answered every take.
func (u *UnitRow) ExpectedCounts() unit.Counts {
	reported := &u.Report.Lifecycle
	counts := reported.Published.Value().Counts
	if !u.Shared() {
		return counts
	}
	// A take that no longer fits leaves them as they are, since the node will refuse it.
	if reported.Answered < u.Allocation.Generation {
		counts, _ = counts.Take(u.Allocation.Take)
	}
	for _, join := range u.Allocation.Joins {
		if join.Number > reported.JoinsAnswered {
			counts, _ = counts.Take(join.Take)
		}
	}
	return counts
}

func (tx *Tx) indexJoinable(row string, u *Unit) {
	old := joinableEntries.Get(tx, row)
	if !u.Joinable() {
		if old != nil {
			joinable.Move(tx, old.keys, nil, row)
			joinableEntries.Delete(tx, row)
		}
		return
	}
	next, counts := &joinableEntry{published: u.Report.Lifecycle.Published}, u.ExpectedCounts()
	for _, name := range counts.Names() {
		if room := counts.Room(name); room > 0 {
			for _, prefix := range u.labelPrefixes(name) {
				next.keys = append(next.keys, prefix+NumberKey(room)+NumberKey(u.Order))
			}
		}
	}
	slices.Sort(next.keys)
	if old == nil {
		old = new(joinableEntry)
	} else if old.published == next.published && slices.Equal(old.keys, next.keys) {
		return
	}
	joinable.Move(tx, old.keys, next.keys, row)
	joinableEntries.Put(tx, row, next)
}

// JoinableUnits visits those that a selector's labels, region and zone match, and that are expected to have some room in a counter
// or list. The one with the least room comes first.
func (v View) JoinableUnits(w *Workload, name string, room int, selector api.Selector) iter.Seq[*Unit] {
	return v.unitsUnderAll(joinable, labelPrefixes(w, name, selector.Labels, selector.Region, selector.Zone), NumberKey(room))
}

// TakesInFlight lists the IDs of the requests that wait for the unit's node to answer a take.
func (u *UnitRow) TakesInFlight() (ids []int64) {
	if u == nil || !u.Shared() {
		return nil
	}
	for _, r := range u.Progress.Requests {
		ids = append(ids, r.ID)
	}
	for _, join := range u.Progress.Joins {
		for _, r := range join.Requests {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

// oldestTake is the unit's key in takesInFlight, or empty.
func (u *UnitRow) oldestTake() string {
	if ids := u.TakesInFlight(); len(ids) > 0 {
		return RequestKey(u.WorkloadKey, slices.Min(ids))
	}
	return ""
}

func (tx *Tx) indexTakes(old, row *UnitRow) {
	key := cmp.Or(row, old).row
	if before, after := old.oldestTake(), row.oldestTake(); before != after {
		takesInFlight.Delete(tx, before)
		moveEntry(tx, takesInFlight, after, key, after != "")
	}
	if before, after := old != nil && old.Progress.Silent, row != nil && row.Progress.Silent; before != after {
		moveEntry(tx, silentUnits, key, key, after)
	}
}

// UnitsAwaitingAnswers lists those of a workload whose nodes owe an answer to a caller who takes.
func (v View) UnitsAwaitingAnswers(workloadKey string) (list []*Unit) {
	for _, row := range takesInFlight.From(v, workloadKey+"/", "") {
		list = append(list, v.unitAt(row))
	}
	return list
}

// TakeInFlightUpTo reports whether a request with an ID or a lower one holds room which its node may yet refuse it.
func (v View) TakeInFlightUpTo(workloadKey string, id int64) bool {
	oldest, row := takesInFlight.First(v, workloadKey+"/", "")
	return row != "" && oldest <= NumberKey(id)
}

// SilentUnit finds a unit of a workload whose Progress is Silent. It is nil if there is none.
func (v View) SilentUnit(w *Workload) *Unit {
	_, row := silentUnits.First(v, w.Key+"/", "")
	return v.unitAt(row)
}

// OnlyCountsChanged reports whether a write changed no more of a unit than its joins and what its pod has published.
// That happens too often to look at a whole workload for it.
func OnlyCountsChanged(before, after *UnitRow) bool {
	if before == nil || after == nil || after.Report.Lifecycle.Published == nil || (before.Allocation == nil) != (after.Allocation == nil) {
		return false
	}
	same, fields, report := *before, before.Clone(), *before.Report
	same.Unit, same.Report, same.Progress.Joins = fields, &report, after.Progress.Joins
	fields.LastJoin = after.LastJoin
	if fields.Allocation != nil {
		fields.Allocation.Joined, fields.Allocation.Joins = after.Allocation.Joined, after.Allocation.Joins
	}
	next := &after.Report.Lifecycle
	report.Lifecycle.Published, report.Lifecycle.JoinsAnswered, report.Lifecycle.JoinsRefused = next.Published, next.JoinsAnswered,
		next.JoinsRefused
	report.UnacknowledgedEvents = after.Report.UnacknowledgedEvents
	return reflect.DeepEqual(&same, after)
}
