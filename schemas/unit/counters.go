package unit

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/strict"
)

// Limits of a pod's counters and lists.
const (
	MaxCounters = 8
	MaxLists    = 4
	// MaxCount is the largest number that every JSON reader holds exactly.
	MaxCount        = 1<<53 - 1
	MaxListCapacity = 1000
	MaxValueBytes   = 128
	// MaxListBytes bounds the values of all of a pod's lists together.
	MaxListBytes = 64 << 10
)

// The rules that a change of counters and lists can break.
const (
	RuleUndeclared = "undeclared" // the spec has no such counter or list
	RuleValue      = "value"      // a capacity, an amount or a list's value could never be allowed
	RuleRange      = "range"      // a count would leave 0 to its capacity, or a list would pass its capacity
	RuleDuplicate  = "duplicate"  // a list has the value already
	RuleMissing    = "missing"    // a list lacks the value to remove
)

// Counter is a count from 0 to a capacity.
type Counter struct {
	Count    int `json:"count"`
	Capacity int `json:"capacity"`
}

// List holds distinct values, oldest first, up to a capacity.
type List struct {
	Values   []string `json:"values"`
	Capacity int      `json:"capacity"`
}

// Counts is a pod's counters and lists, no two of which have one name. It is replaced and never changed, so copies share its maps.
type Counts struct {
	Counters map[string]Counter `json:"counters,omitempty"`
	Lists    map[string]List    `json:"lists,omitempty"`
}

// CountersFile is counters.json.
type CountersFile struct {
	Counts
	// Callers are the latest that have taken from them in this allocation, oldest first.
	Callers []Caller `json:"callers"`
}

// Caller is one request that has taken from a unit's counters and lists.
type Caller struct {
	// ID is the caller_id that it was answered with.
	ID string `json:"id"`
	// Number counts the allocation's callers from 1.
	Number   int            `json:"number"`
	At       time.Time      `json:"at"`
	Take     Take           `json:"take"`
	UserData jsontext.Value `json:"user_data,omitzero"`
}

// Bytes is the size of its user data and of the values that it took.
func (c Caller) Bytes() int {
	size := len(c.UserData)
	for _, amount := range c.Take {
		for _, value := range amount.Values {
			size += len(value)
		}
	}
	return size
}

// Take is what a caller adds, by the names of counters and lists.
type Take map[string]Amount

// Amount is a number to add to a counter, or an array of values to add to a list.
type Amount struct {
	Count  int
	Values []string
}

// Size is how much room it needs.
func (a Amount) Size() int { return a.Count + len(a.Values) }

// MarshalJSONTo writes the number or the array.
func (a Amount) MarshalJSONTo(out *jsontext.Encoder) error {
	if a.Values != nil {
		return json.MarshalEncode(out, a.Values)
	}
	return json.MarshalEncode(out, a.Count)
}

// UnmarshalJSONFrom reads the number or the array.
func (a *Amount) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	*a = Amount{}
	if in.PeekKind() == '[' {
		return json.UnmarshalDecode(in, &a.Values)
	}
	return json.UnmarshalDecode(in, &a.Count)
}

// CountersChange is the argument of the counters signal. All of it happens, or none.
type CountersChange struct {
	// ID makes the change safe to repeat: one with the ID of a recent change does nothing.
	ID       string                   `json:"id,omitzero"`
	Counters map[string]CounterChange `json:"counters,omitempty"`
	Lists    map[string]ListChange    `json:"lists,omitempty"`
}

// CounterChange changes what it names, in the order of its fields.
type CounterChange struct {
	Capacity *int `json:"capacity,omitzero"`
	// Truncate cuts the count down to a lower capacity.
	Truncate bool `json:"truncate,omitzero"`
	Count    *int `json:"count,omitzero"`
	// Add may be negative.
	Add int `json:"add,omitzero"`
}

// ListChange changes what it names, in the order of its fields.
type ListChange struct {
	Capacity *int `json:"capacity,omitzero"`
	// Values, unless nil, replaces them all.
	Values []string `json:"values,omitzero"`
	// Truncate drops the values beyond the capacity.
	Truncate bool     `json:"truncate,omitzero"`
	Remove   []string `json:"remove,omitempty"`
	Add      []string `json:"add,omitempty"`
}

// None reports whether there is neither a counter nor a list.
func (c Counts) None() bool { return len(c.Counters)+len(c.Lists) == 0 }

// Names lists those of the counters and lists, in order.
func (c Counts) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.Counters)), maps.Keys(c.Lists))
	slices.Sort(names)
	return names
}

// Level gives a counter, or a list's length as one.
func (c Counts) Level(name string) (level Counter, declared bool) {
	if list, ok := c.Lists[name]; ok {
		return Counter{Count: len(list.Values), Capacity: list.Capacity}, true
	}
	level, declared = c.Counters[name]
	return level, declared
}

// Room is how much more a counter or list holds. It is 0 for a name that is neither.
func (c Counts) Room(name string) int {
	level, _ := c.Level(name)
	return level.Capacity - level.Count
}

// ListBytes is the size of all of the lists' values.
func (c Counts) ListBytes() (size int) {
	for _, list := range c.Lists {
		for _, value := range list.Values {
			size += len(value)
		}
	}
	return size
}

// Take gives the counts with a caller's added, or says why it does not fit.
func (c Counts) Take(take Take) (Counts, *strict.Fault) {
	change := CountersChange{Counters: map[string]CounterChange{}, Lists: map[string]ListChange{}}
	for name, amount := range take {
		if amount.Values != nil {
			change.Lists[name] = ListChange{Add: amount.Values}
		} else {
			change.Counters[name] = CounterChange{Add: amount.Count}
		}
	}
	return c.Apply(change)
}

// Apply gives the changed counts. With a fault it gives them as they were.
func (c Counts) Apply(change CountersChange) (Counts, *strict.Fault) {
	next := Counts{maps.Clone(c.Counters), maps.Clone(c.Lists)}
	if fault := applyEach("counters", next.Counters, change.Counters, Counter.apply); fault != nil {
		return c, fault
	}
	if fault := applyEach("lists", next.Lists, change.Lists, List.apply); fault != nil {
		return c, fault
	}
	if len(change.Lists) > 0 && next.ListBytes() > MaxListBytes {
		return c, &strict.Fault{Field: "lists", Rule: RuleRange,
			Message: fmt.Sprintf("the values of a pod's lists have %d KiB at most in all; remove some", MaxListBytes>>10)}
	}
	return next, nil
}

func applyEach[T, C any](kind string, held map[string]T, changes map[string]C, apply func(T, C) (T, *strict.Fault)) *strict.Fault {
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		before, declared := held[name]
		if !declared {
			return &strict.Fault{Field: kind, Rule: RuleUndeclared, Allowed: slices.Sorted(maps.Keys(held)),
				Message: fmt.Sprintf("pod.policy.%s has no %.80q", kind, name)}
		}
		after, fault := apply(before, changes[name])
		if fault != nil {
			fault.Field = strict.Key(kind, name)
			return fault
		}
		held[name] = after
	}
	return nil
}

func faultf(rule, format string, args ...any) *strict.Fault {
	return &strict.Fault{Rule: rule, Message: fmt.Sprintf(format, args...)}
}

func (c Counter) apply(change CounterChange) (Counter, *strict.Fault) {
	if change.Capacity != nil {
		c.Capacity = *change.Capacity
	}
	if change.Truncate {
		c.Count = min(c.Count, c.Capacity)
	}
	if change.Count != nil {
		c.Count = *change.Count
	}
	if c.Capacity < 0 || min(c.Count, change.Add) < -MaxCount || max(c.Capacity, c.Count, change.Add) > MaxCount {
		return c, faultf(RuleValue, "a capacity is from 0 to %d, and no count or amount is larger", MaxCount)
	}
	c.Count += change.Add
	if c.Count < 0 || c.Count > c.Capacity {
		return c, faultf(RuleRange, "the count would be %d, and must be from 0 to the capacity of %d", c.Count, c.Capacity)
	}
	return c, nil
}

func (l List) apply(change ListChange) (List, *strict.Fault) {
	if change.Capacity != nil {
		l.Capacity = *change.Capacity
	}
	if l.Capacity < 0 || l.Capacity > MaxListCapacity {
		return l, faultf(RuleValue, "a list's capacity is from 0 to %d", MaxListCapacity)
	}
	if change.Values != nil {
		l.Values = change.Values
	}
	if change.Truncate {
		l.Values = l.Values[:min(len(l.Values), l.Capacity)]
	}
	kept := make(map[string]bool, len(l.Values))
	for _, value := range l.Values {
		kept[value] = true
	}
	for _, value := range change.Remove {
		if !kept[value] {
			return l, faultf(RuleMissing, "the list does not have %.80q", value)
		}
		delete(kept, value)
	}
	l.Values = append(slices.DeleteFunc(slices.Clone(l.Values), func(value string) bool { return !kept[value] }), change.Add...)
	if fault := CheckValues(l.Values); fault != nil {
		return l, fault
	}
	if len(l.Values) > l.Capacity {
		return l, faultf(RuleRange, "the list would have %d values, and its capacity is %d", len(l.Values), l.Capacity)
	}
	return l, nil
}

// CheckValues says why no list could hold these values together. The fault has no field.
func CheckValues(values []string) *strict.Fault {
	seen := make(map[string]bool, len(values))
	for _, value := range values {
		if value == "" || len(value) > MaxValueBytes {
			return faultf(RuleValue, "a list's value has 1 to %d bytes", MaxValueBytes)
		}
		if seen[value] {
			return faultf(RuleDuplicate, "the list would have %.80q twice", value)
		}
		seen[value] = true
	}
	return nil
}
