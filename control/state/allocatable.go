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
	revision int
	labels   map[string]string
	domain   Domain
	keys     []string
}

// Accepting reports whether the unit, as far as it alone goes, may be given new traffic or a caller.
func (u *UnitRow) Accepting() bool {
	return u.Pod.Wanted() && u.Report.Ready && !u.Report.Lifecycle.NotAccepting && u.Report.Lifecycle.Draining == ""
}

// Allocatable reports whether the unit may be allocated.
func (u *Unit) Allocatable() bool {
	return u.Workload.Kind == spec.Service && !u.Keyed && u.Accepting() && !u.Protected() && u.Node.Connected()
}

// labelPrefixes gives the start of the index's keys for any unit of a revision, and for each label of a unit or of its node.
func labelPrefixes(w *Workload, revision int, labels map[string]string, region, zone string) []string {
	start := w.Key + "/" + strconv.Itoa(revision) + "/"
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

func (tx *Tx) indexAllocatable(row string, u *Unit) {
	old, wanted := allocatableEntries.Get(tx, row), u.Allocatable()
	if old != nil {
		if wanted && old.revision == u.Revision() && old.domain == u.Node.domain && maps.Equal(old.labels, u.Labels) {
			return
		}
		allocatable.Move(tx, old.keys, nil, row)
		allocatableEntries.Delete(tx, row)
	}
	if !wanted {
		return
	}
	keys := labelPrefixes(u.Workload, u.Revision(), u.Labels, unit.Region(u.Node.Labels), u.Node.domain.Zone)
	freeSince := NumberKey(tx.Savepoint())
	for i := range keys {
		keys[i] += freeSince
	}
	allocatable.Move(tx, nil, keys, row)
	allocatableEntries.Put(tx, row, &allocatableEntry{u.Revision(), u.Labels, u.Node.domain, keys})
}

// AnyAllocatable reports whether a workload has a unit that may be allocated.
func (v View) AnyAllocatable(w *Workload) bool {
	_, row := allocatable.First(v, w.Key+"/", "")
	return row != ""
}

// AllocatableUnits visits those of one revision that a selector's labels, region and zone match, free for longest first.
func (v View) AllocatableUnits(w *Workload, revision int, selector api.Selector) iter.Seq[*Unit] {
	prefixes := labelPrefixes(w, revision, selector.Labels, selector.Region, selector.Zone)
	return func(yield func(*Unit) bool) {
		// Every prefix has its units in the same order, so each in turn skips ahead to the others until all agree.
		position, agreed := "", 0
		for i := 0; ; i = (i + 1) % len(prefixes) {
			found, row := allocatable.First(v, prefixes[i], position)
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

// BecameAllocatable visits the keys of the workloads that have gained such a unit.
func BecameAllocatable(changes db.Changes) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, change := range allocatableEntries.Writes(changes) {
			if change.New != nil && !yield(change.Key[:strings.LastIndexByte(change.Key, '/')]) {
				return
			}
		}
	}
}
