package spec

import (
	"errors"
	"fmt"
	"strings"

	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// Counter is what a counter starts as.
type Counter struct {
	// Capacity is the most that it can count. The pod may change it.
	Capacity int `json:"capacity"`
	// Count is where it starts. Default: 0.
	Count int `json:"count,omitzero" jsonschema:"minimum=0"`
}

// List is what a list starts as.
type List struct {
	// Capacity is the most values that it can have. The pod may change it.
	Capacity int `json:"capacity" jsonschema:"maximum=1000"`
	// Values are those that it starts with, each of 1 to 128 bytes.
	Values []string `json:"values,omitempty" jsonschema:"maxItems=1000"`
}

// Room is how much a pool keeps free in a counter or list, over all of the units that callers can take from.
type Room struct {
	// Name is that of a counter or list in pod.policy.
	Name string `json:"name"`
	// Free is the least room to keep.
	Free int `json:"free,omitzero" jsonschema:"maximum=1000000000"`
	// Percent keeps this much free for each 100 that are taken, if that is more.
	Percent int `json:"percent,omitzero" jsonschema:"maximum=10000"`
}

// Counts gives the counters and lists that the pod starts with.
func (p *Pod) Counts() (counts unit.Counts) {
	if p.Policy == nil {
		return counts
	}
	if len(p.Policy.Counters) > 0 {
		counts.Counters = map[string]unit.Counter{}
	}
	for name, counter := range p.Policy.Counters {
		counts.Counters[name] = unit.Counter{Count: counter.Count, Capacity: counter.Capacity}
	}
	if len(p.Policy.Lists) > 0 {
		counts.Lists = map[string]unit.List{}
	}
	for name, list := range p.Policy.Lists {
		counts.Lists[name] = unit.List{Values: list.Values, Capacity: list.Capacity}
	}
	return counts
}

// CheckCounterName says why a counter or list cannot have a name.
func CheckCounterName(name string) error {
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.", r)
	}
	if name == "" || len(name) > 63 || strings.ContainsFunc(name, foreign) {
		return errors.New("the name of a counter or list has 1 to 63 letters, digits, hyphens, underscores and dots")
	}
	return nil
}

// CheckCounts lists the faults of the counters and lists that a policy starts with.
func CheckCounts(counts unit.Counts) (faults []strict.Fault) {
	add := func(field, rule, message string) {
		faults = append(faults, strict.Fault{Field: field, Rule: rule, Message: message})
	}
	for _, name := range sortedKeys(counts.Counters) {
		field, counter := strict.Key("counters", name), counts.Counters[name]
		if err := CheckCounterName(name); err != nil {
			add(field, "name", err.Error())
		}
		if counter.Count < 0 || counter.Count > counter.Capacity || counter.Capacity > unit.MaxCount {
			add(field, "range", fmt.Sprintf("its count cannot be more than its capacity, nor that more than %d", unit.MaxCount))
		}
	}
	for _, name := range sortedKeys(counts.Lists) {
		field, list := strict.Key("lists", name), counts.Lists[name]
		if err := CheckCounterName(name); err != nil {
			add(field, "name", err.Error())
		}
		if _, taken := counts.Counters[name]; taken {
			add(field, "unique", "a counter has this name; rename one of the two")
		}
		if len(list.Values) > list.Capacity || list.Capacity > unit.MaxListCapacity {
			add(field, "range", fmt.Sprintf("it cannot have more values than its capacity, nor that be more than %d", unit.MaxListCapacity))
		}
		if fault := unit.CheckValues(list.Values); fault != nil {
			add(field+".values", fault.Rule, fault.Message)
		}
	}
	if len(counts.Counters) > unit.MaxCounters || len(counts.Lists) > unit.MaxLists || counts.ListBytes() > unit.MaxListBytes {
		add("lists", "range", fmt.Sprintf("a pod has %d counters and %d lists at most, with %d KiB of values in all",
			unit.MaxCounters, unit.MaxLists, unit.MaxListBytes>>10))
	}
	return faults
}

func (c *checker) counters() {
	counts := c.spec.Pod.Counts()
	for _, fault := range strict.Under("pod.policy", CheckCounts(counts)) {
		c.fault(fault.Field, fault.Rule, fault.Message)
	}
	pool := c.spec.Settings.Pool
	if pool == nil {
		return
	}
	if pool.Min > pool.Max && pool.Max > 0 {
		c.fault("settings.pool.min", "range", "cannot be more than max", fmt.Sprintf("from 0 to %d", pool.Max))
	}
	if pool.Room == nil {
		return
	}
	switch _, declared := counts.Level(pool.Room.Name); {
	case !declared:
		c.fault("settings.pool.room.name", "reference", fmt.Sprintf("pod.policy has no counter or list %.80q%s", pool.Room.Name,
			strict.Suggest(pool.Room.Name, counts.Names())), counts.Names()...)
	case counts.Room(pool.Room.Name) <= 0:
		c.fault("settings.pool.room.name", "range", "a new unit has no room in it, so more units would not help; raise its capacity")
	case pool.Room.Free == 0 && pool.Room.Percent == 0:
		c.fault("settings.pool.room", "required", "needs free, percent or both", "free", "percent")
	}
}
