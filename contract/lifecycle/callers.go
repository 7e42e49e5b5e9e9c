package lifecycle

import (
	"maps"
	"slices"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// counters.json lists the latest callers, and each costs time at every change. A caller whom the server has yet to see is still
// counted, so it lists as many as are counted, within these limits.
const (
	fewestCallers   = 8
	KeptCallers     = 128
	keptCallerBytes = 128 << 10
)

// HasNewCallers reports whether desired has an allocation or a join that is not answered yet.
// Handle the pod's signals before applying those.
func (l *Lifecycle) HasNewCallers(desired link.LifecycleSpec) bool {
	return l.HasNewAllocation(desired) || len(desired.Joins) > 0 && desired.Joins[len(desired.Joins)-1].Number > l.JoinsAnswered
}

// admit counts a caller's take and lists the caller, if the take fits. One who takes nothing always fits.
func (l *Lifecycle) admit(caller unit.Caller) bool {
	if len(caller.Take) == 0 {
		return true
	}
	counts, fault := l.Published.Value().Take(caller.Take)
	if fault != nil {
		return false
	}
	l.setCounts(counts)
	l.TakenFrom = slices.AppendSeq(slices.Clone(l.TakenFrom), maps.Keys(caller.Take))
	slices.Sort(l.TakenFrom)
	l.TakenFrom = slices.Compact(l.TakenFrom)
	caller.Number = 1
	if len(l.Callers) > 0 {
		caller.Number = l.Callers[len(l.Callers)-1].Number + 1
	}
	counted := 0
	for _, name := range l.TakenFrom {
		level, _ := counts.Level(name)
		counted += level.Count
	}
	first, size, most := len(l.Callers), caller.Bytes(), min(max(counted, fewestCallers), KeptCallers)
	for first > 0 && len(l.Callers)-first < most-1 && size+l.Callers[first-1].Bytes() <= keptCallerBytes {
		first--
		size += l.Callers[first].Bytes()
	}
	l.Callers = slices.Concat(l.Callers[first:], []unit.Caller{caller})
	return true
}

// answerJoins accepts or rejects each join that is new, and forgets the rejections that control has heard of.
func (l *Lifecycle) answerJoins(joins []link.Joiner, ready bool, now Now) {
	var refused []int
	for _, join := range joins {
		isNew := join.Number > l.JoinsAnswered
		if isNew && !l.join(join, ready, now) || slices.Contains(l.JoinsRefused, join.Number) {
			refused = append(refused, join.Number)
		}
		l.JoinsAnswered = max(l.JoinsAnswered, join.Number)
	}
	l.JoinsRefused = refused
}

func (l *Lifecycle) join(join link.Joiner, ready bool, now Now) (accepted bool) {
	open := ready && l.AcceptsTraffic() && l.Allocation != nil && l.Allocation.Generation == join.Generation && len(join.Take) > 0
	if !open || !l.admit(unit.Caller{ID: join.CallerID, At: join.At, Take: join.Take, UserData: join.UserData}) {
		return false
	}
	// The allocation lapses only once every caller's time to live has.
	if join.TTLSeconds == 0 {
		l.Expires = 0
	} else if l.Expires != 0 {
		l.Expires = max(l.Expires, now.after(join.TTLSeconds))
	}
	return true
}

// dismissCallers puts what callers took from back to its starting count or values, so that the pod returns to the pool with room.
func (l *Lifecycle) dismissCallers() {
	if len(l.TakenFrom) == 0 {
		return
	}
	counts := l.Published.Counts
	counts.Counters, counts.Lists = maps.Clone(counts.Counters), maps.Clone(counts.Lists)
	for _, name := range l.TakenFrom {
		if list, ok := counts.Lists[name]; ok {
			values := l.Declared.Lists[name].Values
			counts.Lists[name] = unit.List{Values: values[:min(len(values), list.Capacity)], Capacity: list.Capacity}
		} else {
			capacity := counts.Counters[name].Capacity
			counts.Counters[name] = unit.Counter{Count: min(l.Declared.Counters[name].Count, capacity), Capacity: capacity}
		}
	}
	l.setCounts(counts)
	l.Callers, l.TakenFrom = nil, nil
}
