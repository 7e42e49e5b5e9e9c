package sdk

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// Publish sets and removes the pod's own labels and annotations. A label that a caller has set keeps the caller's value.
func (u *Unit) Publish(ctx context.Context, change unit.LabelsChange) (State, error) {
	return u.signal(ctx, unit.SetLabels, change)
}

// SetLabel is Publish for one label.
func (u *Unit) SetLabel(ctx context.Context, name, value string) (State, error) {
	return u.Publish(ctx, unit.LabelsChange{Labels: map[string]*string{name: &value}})
}

// ChangeCounters changes counters and lists in one step, and once only even if it has to try again. Rule tells its refusals apart.
func (u *Unit) ChangeCounters(ctx context.Context, change unit.CountersChange) (State, error) {
	// One at a time, so that the node still knows a change's ID when that is sent again.
	select {
	case u.changing <- struct{}{}:
		defer func() { <-u.changing }()
	case <-ctx.Done():
		return State{}, ctx.Err()
	}
	change.ID = cmp.Or(change.ID, rand.Text())
	return u.signal(ctx, unit.SetCounters, change)
}

// Add is ChangeCounters for one counter. The amount may be negative.
func (u *Unit) Add(ctx context.Context, counter string, amount int) (State, error) {
	return u.ChangeCounters(ctx, unit.CountersChange{Counters: map[string]unit.CounterChange{counter: {Add: amount}}})
}

// ReleaseIfEmpty is Release, but fails with the Rule unit.RuleRange unless a counter or list is empty.
func (u *Unit) ReleaseIfEmpty(ctx context.Context, generation int, name string) (State, error) {
	return u.signal(ctx, unit.Release, unit.SignalRequest{Generation: generation, IfEmpty: name})
}

// AwaitCallers waits for callers with numbers above after, and gives them. Numbers start at 1 in each allocation.
func (u *Unit) AwaitCallers(ctx context.Context, after int) (callers []unit.Caller, err error) {
	state, err := u.Await(ctx, func(s State) bool {
		return s.Counters == nil || len(s.Counters.Callers) > 0 && s.Counters.Callers[len(s.Counters.Callers)-1].Number > after
	})
	if err != nil {
		return nil, err
	}
	if state.Counters == nil {
		return nil, errors.New("the pod has no counter or list, so no caller can take from it; declare one in pod.policy")
	}
	for _, caller := range state.Counters.Callers {
		if caller.Number > after {
			callers = append(callers, caller)
		}
	}
	return callers, nil
}

// Rule names the rule that a refused call has broken, such as unit.RuleRange. It is empty for any other error.
func Rule(err error) string {
	if refusal, ok := errors.AsType[*api.Error](err); ok && len(refusal.Details) > 0 {
		return refusal.Details[0].Rule
	}
	return ""
}
