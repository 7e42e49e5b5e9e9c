package api

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// MaxCallerDataBytes bounds the user data of a request that takes, since a unit keeps that of many callers.
const MaxCallerDataBytes = 4 << 10

// IfMatchHeader names the header with the version that a unit must have for a change to go ahead.
const IfMatchHeader = "If-Match"

// Bounds limits a counter, or the length of a list. Its room is its capacity less its count.
type Bounds struct {
	MinCount int  `json:"min_count,omitzero" jsonschema:"minimum=0"`
	MaxCount *int `json:"max_count,omitzero"`
	MinRoom  int  `json:"min_room,omitzero" jsonschema:"minimum=0"`
	MaxRoom  *int `json:"max_room,omitzero"`
}

func (b Bounds) admit(level unit.Counter) bool {
	room := level.Capacity - level.Count
	return level.Count >= b.MinCount && room >= b.MinRoom &&
		(b.MaxCount == nil || level.Count <= *b.MaxCount) && (b.MaxRoom == nil || room <= *b.MaxRoom)
}

// Admits reports whether a unit's counters and lists are as the selector wants them.
func (s *Selector) Admits(counts unit.Counts) bool {
	for name, bounds := range s.Counters {
		if level, declared := counts.Level(name); !declared || !bounds.admit(level) {
			return false
		}
	}
	for name, value := range s.Contains {
		if !slices.Contains(counts.Lists[name].Values, value) {
			return false
		}
	}
	return true
}

// AdmitsFree reports whether a unit that is not allocated may do.
func (s *Selector) AdmitsFree() bool { return s.Allocated == nil || !*s.Allocated }

// AdmitsAllocated reports whether an allocation may be joined.
func (s *Selector) AdmitsAllocated() bool { return s.Allocated == nil || *s.Allocated }

// Choices lists the request's selectors in order. There is at least one.
func (r *NewAllocation) Choices() []Selector {
	if len(r.Selectors) > 0 {
		return r.Selectors
	}
	return []Selector{r.Selector}
}

// SelectorField is the path of one of the Choices.
func (r *NewAllocation) SelectorField(i int) string {
	if len(r.Selectors) > 0 {
		return strict.Index("selectors", i)
	}
	return "selector"
}

func (r *NewAllocation) checkTake() (faults []strict.Fault) {
	add := func(field, rule, message string) {
		faults = append(faults, strict.Fault{Field: field, Rule: rule, Message: message})
	}
	if len(r.Selectors) > 0 && !reflect.ValueOf(r.Selector).IsZero() {
		add("selectors", strict.RuleOneOf, "a request has selector or selectors, not both; remove one")
	}
	for i, selector := range r.Choices() {
		if !selector.AdmitsFree() && len(r.Take) == 0 {
			add(r.SelectorField(i)+".allocated", "dependent", "only a request with take can join an allocation")
		}
		for _, name := range slices.Sorted(maps.Keys(selector.Counters)) {
			if b := selector.Counters[name]; b.MaxCount != nil && *b.MaxCount < b.MinCount || b.MaxRoom != nil && *b.MaxRoom < b.MinRoom {
				add(strict.Key(r.SelectorField(i)+".counters", name), "range", "a minimum is above its maximum, so no unit could match")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Take)) {
		if fault := unit.CheckValues(r.Take[name].Values); fault != nil {
			add(strict.Key("take", name), fault.Rule, fault.Message)
		}
	}
	if size := (unit.Caller{Take: r.Take, UserData: r.UserData}).Bytes(); len(r.Take) > 0 && size > MaxCallerDataBytes {
		add("take", "range", fmt.Sprintf("its values and user_data come to %d bytes, and the limit is %d KiB; pass a reference to the data",
			size, MaxCallerDataBytes>>10))
	}
	return faults
}
