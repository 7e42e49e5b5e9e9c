package state

import (
	"iter"
	"maps"
	"strconv"
	"strings"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

var (
	// allocatable indexes the units that can be allocated by workload, revision and label, and then by how long they have been
	// free. So a choice costs the same in a pool of any size.
	allocatable = db.NewTable[string]()
	// allocatableEntries holds, by a unit's key in Units, what it has in that index.
	allocatableEntries = db.NewTable[*allocatableEntry]()
)

type allocatableEntry struct {
	revision  int
	labels    map[string]string
	published *unit.Published
	domain    Domain
	freeSince string
	keys      []string
}

// Accepting reports whether the unit, as far as it alone goes, may be given new traffic or a caller.
func (u *UnitRow) Accepting() bool {
	return u.Pod.Wanted() && u.Report.Ready && !u.Report.Lifecycle.NotAccepting && u.Report.Lifecycle.Draining == ""
}

// Allocatable reports whether the unit may be allocated.
func (u *Unit) Allocatable() bool {
	return u.Workload.Kind == spec.Service && !u.Keyed && u.Accepting() && !u.Protected() && u.Node.Connected()
}

// labelPrefixes gives the start of the index's keys for any unit of a group, and for each label of a unit or of its node.
// The group is a revision here, and a counter or list in the index of joinable units.
func labelPrefixes(w *Workload, group string, labels map[string]string, region, zone string) []string {
	start := w.Key + "/" + group + "/"
	prefixes := append(make([]string, 0, 3+len(labels)), start+"any/")
	for name, value := range labels {
		prefixes = append(prefixes, start+"label/"+strconv.Quote(name)+strconv.Quote(value))
	}
	if region != "" {
		prefixes = append(prefixes, start+"region/"+strconv.Quote(region))
	}
	if zone != "" {
		prefixes = append(prefixes, start+"zone/"+strconv.Quote(zone))
	}
	return prefixes
}

func (u *Unit) labelPrefixes(group string) []string {
	return labelPrefixes(u.Workload, group, u.ShownLabels(), unit.Region(u.Node.Labels), u.Node.domain.Zone)
}

func (tx *Tx) indexAllocatable(row string, u *Unit) {
	old := allocatableEntries.Get(tx, row)
	if !u.Allocatable() {
		if old != nil {
			allocatable.Move(tx, old.keys, nil, row)
			allocatableEntries.Delete(tx, row)
		}
		return
	}
	next := allocatableEntry{revision: u.Revision(), labels: u.Labels, published: u.Report.Lifecycle.Published, domain: u.Node.domain}
	switch {
	case old == nil:
		old = &allocatableEntry{freeSince: NumberKey(tx.Savepoint())}
	case old.revision == next.revision && old.domain == next.domain && old.published == next.published && maps.Equal(old.labels, u.Labels):
		return
	}
	next.freeSince, next.keys = old.freeSince, u.labelPrefixes(strconv.Itoa(next.revision))
	for i := range next.keys {
		next.keys[i] += next.freeSince
	}
	allocatable.Move(tx, old.keys, next.keys, row)
	allocatableEntries.Put(tx, row, new(next))
}

// AnyAllocatable reports whether a workload has a unit that may be allocated.
func (v View) AnyAllocatable(w *Workload) bool {
	_, row := allocatable.First(v, w.Key+"/", "")
	return row != ""
}

// AllocatableUnits visits those of one revision that a selector's labels, region and zone match, free for longest first.
func (v View) AllocatableUnits(w *Workload, revision int, selector api.Selector) iter.Seq[*Unit] {
	return v.unitsUnderAll(allocatable, labelPrefixes(w, strconv.Itoa(revision), selector.Labels, selector.Region, selector.Zone), "")
}

// unitsUnderAll visits the units that an index has under every one of some prefixes, from a position on.
func (v View) unitsUnderAll(index db.Table[string], prefixes []string, start string) iter.Seq[*Unit] {
	return func(yield func(*Unit) bool) {
		// Every prefix has its units in the same order, so each in turn skips ahead to the others until all agree.
		position, agreed := start, 0
		for i := 0; ; i = (i + 1) % len(prefixes) {
			found, row := index.First(v, prefixes[i], position)
			if row == "" {
				return
			}
			if found != position {
				position, agreed = found, 0
			}
			agreed++
			if agreed == len(prefixes) {
				if !yield(v.unitAt(row)) {
					return
				}
				position += "\x00"
			}
		}
	}
}

// BecameAllocatable visits the keys of the workloads in which a request may now get another answer: a unit is new to an index
// or has changed there, or a take that requests waited behind is settled.
func BecameAllocatable(changes db.Changes) iter.Seq[string] {
	workloadOf := func(key string) string { return key[:strings.LastIndexByte(key, '/')] }
	return func(yield func(string) bool) {
		for _, change := range allocatableEntries.Writes(changes) {
			if change.New != nil && !yield(workloadOf(change.Key)) {
				return
			}
		}
		for _, change := range joinableEntries.Writes(changes) {
			if change.New != nil && !yield(workloadOf(change.Key)) {
				return
			}
		}
		for _, change := range takesInFlight.Writes(changes) {
			if change.New == "" && !yield(workloadOf(change.Key)) {
				return
			}
		}
	}
}
