package lifecycle

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// keptChangeIDs is how many changes of counters are remembered by their IDs. It is as many as the socket has connections.
const keptChangeIDs = 32

// Declare gives a new pod the counters, lists, labels and annotations of its policy.
func (l *Lifecycle) Declare(first unit.Published) {
	if !first.None() || len(first.Labels)+len(first.Annotations) > 0 {
		l.Declared, l.Published = first, &first
	}
}

func (l *Lifecycle) setCounts(counts unit.Counts) {
	next := l.Published.Value()
	next.Counts = counts
	l.Published = &next
}

// changeCounters refuses with the unit.Rule that the change breaks as the error's one detail.
func (l *Lifecycle) changeCounters(change unit.CountersChange) error {
	if slices.Contains(l.ChangeIDs, change.ID) || len(change.Counters)+len(change.Lists) == 0 {
		return nil
	}
	counts, fault := l.Published.Value().Apply(change)
	if fault != nil {
		code := api.Conflict
		switch fault.Rule {
		case unit.RuleUndeclared:
			code = api.NotFound
		case unit.RuleValue:
			code = api.Invalid
		}
		return &api.Error{Code: code, Message: fault.String(), Details: []strict.Fault{*fault}}
	}
	l.setCounts(counts)
	if change.ID != "" {
		l.ChangeIDs = slices.Concat(l.ChangeIDs[max(0, len(l.ChangeIDs)+1-keptChangeIDs):], []string{change.ID})
	}
	return nil
}

func (l *Lifecycle) changeLabels(change unit.LabelsChange) error {
	before := l.Published.Value()
	next := before
	next.Labels = api.LabelChanges(change.Labels).Apply(before.Labels)
	next.Annotations = api.LabelChanges(change.Annotations).Apply(before.Annotations)
	if fault := spec.CheckPublishedLabels(next); fault != nil {
		return api.InvalidDocument([]strict.Fault{*fault})
	}
	if !maps.Equal(next.Labels, before.Labels) || !maps.Equal(next.Annotations, before.Annotations) {
		l.Published = &next
	}
	return nil
}

// checkEmpty refuses a release whose if_empty does not hold.
func (l *Lifecycle) checkEmpty(name string) error {
	switch level, declared := l.Published.Value().Level(name); {
	case name == "":
	case !declared:
		return api.Errorf(api.NotFound, "if_empty: pod.policy has no counter or list %.80q", name)
	case level.Count > 0:
		fault := strict.Fault{Field: "if_empty", Rule: unit.RuleRange,
			Message: fmt.Sprintf("%s is at %d, so the allocation goes on", name, level.Count)}
		return &api.Error{Code: api.Conflict, Message: fault.String(), Details: []strict.Fault{fault}}
	}
	return nil
}

// unpublish leaves the pod as its spec declares it, for the next run.
func (l *Lifecycle) unpublish() {
	if l.Published != nil {
		l.Published, l.ChangeIDs = new(l.Declared), nil
	}
}
