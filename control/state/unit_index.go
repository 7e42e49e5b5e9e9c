package state

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/schemas/api"
)

// The indexes of units lead to a unit's key in Units.
var (
	unitsByKey         = db.NewTable[string]() // its workload's key and its own
	unitsByPod         = db.NewTable[string]() // its pod's node and id
	unitsByIdempotency = db.NewTable[string]() // its allocation's Key

	// unitCounts and unplacedCounts are by a workload's key.
	unitCounts     = db.NewTable[int]()
	unplacedCounts = db.NewTable[int]()
	// leasedPorts are by a node and a port.
	leasedPorts = db.NewTable[bool]()
)

func (v View) unitAt(row string) *Unit {
	if row == "" {
		return nil
	}
	return v.Join(Units.Get(v, row))
}

// FindUnit is nil if the workload has no unit with the key.
func (v View) FindUnit(w *Workload, key string) *Unit {
	return v.unitAt(unitsByKey.Get(v, w.Key+"/"+key))
}

// Unit finds a unit by its key.
func (v View) Unit(w *Workload, key string) (*Unit, error) {
	if u := v.FindUnit(w, key); u != nil {
		return u, nil
	}
	return nil, api.Errorf(api.NotFound, "%s has no unit %.80q; `zero units %s` lists those it has", w.Name, key, w.Name)
}

// CountUnits counts a workload's.
func (v View) CountUnits(w *Workload) int { return unitCounts.Get(v, w.Key) }

// UnitOfPod finds the unit that has a pod on a node, even an ended one. It is nil if none has.
func (v View) UnitOfPod(node, pod string) *Unit { return v.unitAt(unitsByPod.Get(v, node+"/"+pod)) }

// UnitsOn lists the units whose pods are assigned to a node, ended ones too.
func (v View) UnitsOn(node string) (list []*Unit) {
	for _, row := range unitsByPod.From(v, node+"/", "") {
		list = append(list, v.unitAt(row))
	}
	return list
}

// UnitAllocatedUnder finds the unit whose allocation has a Key. It is nil if none has.
func (v View) UnitAllocatedUnder(key string) *Unit { return v.unitAt(unitsByIdempotency.Get(v, key)) }

// WorkloadsAwaitingRoom lists the keys of those with a unit that could not be placed, among the keys with a prefix.
func (v View) WorkloadsAwaitingRoom(prefix string) (keys []string) {
	for rest := range unplacedCounts.From(v, prefix, "") {
		keys = append(keys, prefix+rest)
	}
	return keys
}

// Leased reports whether a live pod has a port of a node.
func (v View) Leased(node string, port uint16) bool { return leasedPorts.Get(v, leaseKey(node, port)) }

func leaseKey(node string, port uint16) string { return node + "/" + strconv.Itoa(int(port)) }

// unitFacts is what the indexes take from a unit's row. It is zero for no row.
type unitFacts struct {
	count, unplaced        int
	node, pod, idempotency string
	reserved, leaving      Usage
	use, leavingUse        api.Use
}

func (u *UnitRow) facts() (f unitFacts) {
	if u == nil {
		return f
	}
	f.count = 1
	if u.Progress.Unplaced.Failed() {
		f.unplaced = 1
	}
	if u.Allocation != nil {
		f.idempotency = u.Allocation.Key
	}
	if u.Pod != nil {
		f.node, f.pod = u.Pod.Node, u.Pod.ID
	}
	if u.Pod.Live() {
		f.reserved, f.use = UsageOf(u.Pod), u.Use
	}
	if u.Pod.Live() && !u.Pod.Wanted() {
		f.leaving, f.leavingUse = f.reserved, f.use
	}
	return f
}

func (tx *Tx) indexUnit(old, row *UnitRow) {
	before, after, u := old.facts(), row.facts(), cmp.Or(row, old)
	if before.count != after.count {
		addTo(tx, unitCounts, u.WorkloadKey, after.count-before.count)
		moveEntry(tx, unitsByKey, u.WorkloadKey+"/"+u.Key, u.row, row != nil)
	}
	addTo(tx, unplacedCounts, u.WorkloadKey, after.unplaced-before.unplaced)
	tx.indexTakes(old, row)
	if before.idempotency != after.idempotency {
		unitsByIdempotency.Delete(tx, before.idempotency)
		moveEntry(tx, unitsByIdempotency, after.idempotency, u.row, after.idempotency != "")
	}
	if before.pod != after.pod {
		unitsByPod.Delete(tx, before.node+"/"+before.pod)
		moveEntry(tx, unitsByPod, after.node+"/"+after.pod, u.row, after.pod != "")
	}
	if before.pod != after.pod || before.reserved != after.reserved || before.leaving != after.leaving {
		tx.account(old, before, -1)
		tx.account(row, after, +1)
		namespace, _, _ := strings.Cut(u.WorkloadKey, "/")
		tx.addUse(namespace, after.use.Minus(before.use), after.leavingUse.Minus(before.leavingUse))
	}
}

func moveEntry(tx *Tx, index db.Table[string], key, row string, present bool) {
	if present {
		index.Put(tx, key, row)
	} else {
		index.Delete(tx, key)
	}
}

func addTo(tx *Tx, counts db.Table[int], key string, by int) {
	if by != 0 {
		counts.Put(tx, key, counts.Get(tx, key)+by)
	}
}

// account adds a live pod's room and ports to its node's, or takes them away.
func (tx *Tx) account(u *UnitRow, f unitFacts, sign int) {
	if f.reserved.Pods == 0 {
		return
	}
	signed := func(usage Usage) Usage {
		return Usage{sign * usage.Pods, sign * usage.MemoryMiB, sign * usage.MilliCPU, sign * usage.Ports}
	}
	n := *Nodes.Get(tx, f.node)
	n.Reserved, n.Leaving = n.Reserved.Plus(signed(f.reserved)), n.Leaving.Plus(signed(f.leaving))
	nodes.Put(tx, f.node, &n)
	for _, port := range u.Pod.Leases {
		leasedPorts.Put(tx, leaseKey(f.node, port), sign > 0)
	}
}
