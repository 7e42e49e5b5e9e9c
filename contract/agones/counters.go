package agones

import (
	"context"
	"slices"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/unit"
)

func (g *gameServer) counter(name string) (counter, error) {
	found, declared := g.Status.Counters[name]
	if !declared {
		return counter{}, refuse(notFound, "counter not found: %.80q; declare it in pod.policy.counters", name)
	}
	return counter{name, found}, nil
}

func (g *gameServer) list(name string) (list, error) {
	found, declared := g.Status.Lists[name]
	if !declared {
		return list{}, refuse(notFound, "list not found: %.80q; declare it in pod.policy.lists", name)
	}
	return list{name, found}, nil
}

func (b *bridge) getCounter(ctx context.Context, in named) (counter, error) {
	g, err := b.getGameServer(ctx, empty{})
	if err != nil {
		return counter{}, err
	}
	return g.counter(in.name)
}

func (b *bridge) getList(ctx context.Context, in named) (list, error) {
	g, err := b.getGameServer(ctx, empty{})
	if err != nil {
		return list{}, err
	}
	return g.list(in.name)
}

// updateCounter cuts a count down to a lower capacity, as Agones does.
func (b *bridge) updateCounter(ctx context.Context, in counterUpdate) (counter, error) {
	if in.Count == nil && in.Capacity == nil && in.CountDiff == 0 {
		return counter{}, refuse(invalidArgument, "invalid argument: an update needs a count, a capacity or a countDiff other than 0")
	}
	change := unit.CounterChange{Add: int(in.CountDiff), Truncate: true}
	if in.Count != nil {
		change.Count = new(int(*in.Count))
	}
	if in.Capacity != nil {
		change.Capacity = new(int(*in.Capacity))
	}
	g, err := b.change(ctx, unit.CountersChange{Counters: map[string]unit.CounterChange{in.name: change}})
	if err != nil {
		return counter{}, err
	}
	return g.counter(in.name)
}

func (b *bridge) updateList(ctx context.Context, in listUpdate) (list, error) {
	change, err := in.change()
	if err != nil {
		return list{}, err
	}
	return b.changeList(ctx, in.name, change)
}

// change drops repeated values, and those beyond the capacity, as Agones does.
func (l *listUpdate) change() (unit.ListChange, error) {
	mask, change := l.mask, unit.ListChange{Truncate: true}
	// The SDK for Node.js sets a capacity with a mask that is there but empty, and protobuf leaves out a capacity of 0.
	if len(l.mask) == 0 && (l.capacity != 0 || l.hasMask && len(l.values) == 0) {
		mask = append(mask, "capacity")
	}
	if len(l.mask) == 0 && len(l.values) > 0 {
		mask = append(mask, "values")
	}
	for _, path := range mask {
		if !slices.Contains([]string{"name", "capacity", "values"}, path) {
			return change, refuse(invalidArgument, "invalid argument: a list has no field %.80q; name capacity or values", path)
		}
	}
	if slices.Contains(mask, "capacity") {
		change.Capacity = new(int(l.capacity))
	}
	if slices.Contains(mask, "values") {
		change.Values = distinct(l.values)
	}
	if change.Capacity == nil && change.Values == nil {
		return change, refuse(invalidArgument, "invalid argument: an update needs a capacity or values, or a mask that names them")
	}
	return change, nil
}

// distinct gives as many as a list can hold, and never nil.
func distinct(values []string) []string {
	kept, seen := []string{}, map[string]bool{}
	for _, value := range values {
		if !seen[value] && len(kept) < unit.MaxListCapacity {
			kept, seen[value] = append(kept, value), true
		}
	}
	return kept
}

func (b *bridge) addListValue(ctx context.Context, in listValue) (list, error) {
	return b.changeList(ctx, in.name, unit.ListChange{Add: []string{in.Value}})
}

func (b *bridge) removeListValue(ctx context.Context, in listValue) (list, error) {
	return b.changeList(ctx, in.name, unit.ListChange{Remove: []string{in.Value}})
}

func (b *bridge) changeList(ctx context.Context, name string, change unit.ListChange) (list, error) {
	g, err := b.change(ctx, unit.CountersChange{Lists: map[string]unit.ListChange{name: change}})
	if err != nil {
		return list{}, err
	}
	return g.list(name)
}

// change refuses with the codes that Agones documents, and starts each message as Agones does.
func (b *bridge) change(ctx context.Context, change unit.CountersChange) (*gameServer, error) {
	state, err := b.unit.ChangeCounters(ctx, change)
	switch sdk.Rule(err) {
	case unit.RuleUndeclared, unit.RuleMissing:
		return nil, refuse(notFound, "not found: %v", err)
	case unit.RuleRange, unit.RuleValue:
		return nil, refuse(outOfRange, "out of range. %v", err)
	case unit.RuleDuplicate:
		return nil, refuse(alreadyExists, "already exists. %v", err)
	}
	if err != nil {
		return nil, err
	}
	return b.describe(state), nil
}
