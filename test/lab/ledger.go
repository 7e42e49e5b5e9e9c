package lab

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// Invariant is something that must hold through any fault.
type Invariant string

// Those that a Ledger checks.
const (
	NothingLost   Invariant = "nothing acknowledged is lost"
	OneAllocation Invariant = "no unit has two allocations"
	NoEventSkips  Invariant = "no event is skipped"
)

// Breach is the error of an invariant that did not hold.
type Breach struct {
	Invariant Invariant
	How       string
}

func (b *Breach) Error() string { return fmt.Sprintf("%q is broken: %s", b.Invariant, b.How) }

// Broken makes a *Breach.
func (i Invariant) Broken(format string, args ...any) error {
	return &Breach{i, fmt.Sprintf(format, args...)}
}

// Ledger makes calls to control and remembers what it has acknowledged. An answer that contradicts
// an earlier one is a *Breach; any other error is the call's own. It is safe for concurrent use.
type Ledger struct {
	client *client.Client

	mutex sync.Mutex
	// applied holds, by workload and revision, the VERSION of the first container.
	applied map[string]map[int]string
	granted map[string][]api.Allocation // by workload
	holders map[string]string           // allocations, by pod
	runs    map[string][]api.Unit       // by workload
	read    map[string][]unit.Event     // by workload
}

// NewLedger makes an empty one.
func NewLedger(control *client.Client) *Ledger {
	return &Ledger{
		client: control, applied: map[string]map[int]string{}, granted: map[string][]api.Allocation{},
		holders: map[string]string{}, runs: map[string][]api.Unit{}, read: map[string][]unit.Event{},
	}
}

func (l *Ledger) locked(do func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	do()
}

// Counts gives how many of a workload's applies and allocations have been acknowledged.
func (l *Ledger) Counts(workload string) (applied, granted int) {
	l.locked(func() { applied, granted = len(l.applied[workload]), len(l.granted[workload]) })
	return applied, granted
}

// Plan plans a spec, which must be against the last acknowledged revision or a later one.
func (l *Ledger) Plan(ctx context.Context, workload, text string) (api.Plan, error) {
	last := 0
	l.locked(func() { last = slices.Max(append(slices.Collect(maps.Keys(l.applied[workload])), 0)) })
	plan, err := client.Send[api.Plan](ctx, l.client, api.PlanWorkload.Endpoint, At(workload), strings.NewReader(text))
	if err == nil && plan.ExpectedRevision < last {
		err = NothingLost.Broken("%s is at the revision %d, and %d was acknowledged", workload, plan.ExpectedRevision, last)
	}
	return plan, err
}

// Apply applies a plan. The variable VERSION of its first container tells its revision from others.
func (l *Ledger) Apply(ctx context.Context, plan api.Plan) (api.Applied, error) {
	workload, version := plan.Spec.Name, plan.Spec.Pod.Containers[0].Env["VERSION"].Text
	applied, err := client.Call(ctx, l.client, api.ApplyWorkload, At(workload), plan.Apply())
	if err != nil {
		return applied, err
	}
	l.locked(func() {
		if l.applied[workload] == nil {
			l.applied[workload] = map[int]string{}
		}
		if other, taken := l.applied[workload][applied.Revision]; taken && other != version {
			err = NothingLost.Broken("the revision %d of %s was given to the versions %s and %s",
				applied.Revision, workload, other, version)
		}
		l.applied[workload][applied.Revision] = version
	})
	return applied, err
}

// Allocate asks for a unit, which is the key's until Done. After an error, repeat the key.
func (l *Ledger) Allocate(ctx context.Context, workload, key string, waitSeconds int) (api.Allocation, error) {
	held, err := client.Call(ctx, l.client, api.Allocate, At(workload).WithHeader(api.IdempotencyHeader, key),
		api.NewAllocation{WaitSeconds: waitSeconds})
	if err != nil {
		return held, err
	}
	l.locked(func() {
		l.granted[workload] = append(l.granted[workload], held)
		if held.Ended != "" {
			return
		}
		if other := l.holders[held.Unit.Pod]; other != "" {
			err = OneAllocation.Broken("%s.%s is held as both %s and %s", held.Unit.Key, workload, other, held.ID)
		}
		l.holders[held.Unit.Pod] = held.ID
	})
	return held, err
}

// Done belongs before whatever ends an allocation.
func (l *Ledger) Done(held api.Allocation) {
	l.locked(func() {
		if l.holders[held.Unit.Pod] == held.ID {
			delete(l.holders, held.Unit.Pod)
		}
	})
}

// StartRun starts a run of a job.
func (l *Ledger) StartRun(ctx context.Context, workload string) (api.Unit, error) {
	run, err := client.Call(ctx, l.client, api.StartRun, At(workload), api.None{})
	if err == nil {
		l.locked(func() { l.runs[workload] = append(l.runs[workload], run) })
	}
	return run, err
}

// Follow reads the events after those that it has read. Only one goroutine may follow a workload.
func (l *Ledger) Follow(ctx context.Context, workload string, waitSeconds int) ([]unit.Event, error) {
	after := 0
	l.locked(func() { after = len(l.read[workload]) })
	page, err := l.page(ctx, workload, after, waitSeconds)
	l.locked(func() { l.read[workload] = append(l.read[workload], page.Events...) })
	return page.Events, err
}

func (l *Ledger) page(ctx context.Context, workload string, after, waitSeconds int) (api.Events, error) {
	page, err := client.Get(ctx, l.client, api.ListEvents,
		At(workload).With("after", strconv.Itoa(after)).With("wait_seconds", strconv.Itoa(waitSeconds)))
	switch {
	case api.Is(err, api.Gone):
		err = NoEventSkips.Broken("the events of %s after %d: %v", workload, after, err)
	case api.Is(err, api.Conflict):
		err = NothingLost.Broken("the event %d of %s was read, and now: %v", after, workload, err)
	}
	for i, event := range page.Events {
		if event.Sequence != after+1+i {
			return api.Events{}, NoEventSkips.Broken("the event %d of %s follows %d", event.Sequence, workload, after+i)
		}
	}
	return page, err
}

// Audit holds all that control has stored of a workload against what it had acknowledged before the call. It gives the workload's events.
func (l *Ledger) Audit(ctx context.Context, workload string) (stored []unit.Event, _ error) {
	var applied map[int]string
	var granted []api.Allocation
	var runs []api.Unit
	var read []unit.Event
	l.locked(func() {
		applied, granted, runs, read = maps.Clone(l.applied[workload]), l.granted[workload], l.runs[workload], l.read[workload]
	})
	for revision, version := range applied {
		found, err := client.Get(ctx, l.client, api.GetRevision, At(workload, strconv.Itoa(revision)))
		if api.Is(err, api.NotFound) || err == nil && found.Pod.Containers[0].Env["VERSION"].Text != version {
			err = NothingLost.Broken("the revision %d of %s no longer has the version %s", revision, workload, version)
		}
		if err != nil {
			return nil, err
		}
	}
	for more := true; more; {
		page, err := l.page(ctx, workload, len(stored), 0)
		if err != nil {
			return nil, err
		}
		stored = append(stored, page.Events...)
		more = len(page.Events) > 0
	}
	for i, event := range read {
		if i >= len(stored) || !reflect.DeepEqual(event, stored[i]) {
			return nil, NothingLost.Broken("the event %d of %s was read as %+v, and is not stored so", i+1, workload, event)
		}
	}
	return stored, auditLog(stored, granted, runs)
}

func auditLog(stored []unit.Event, granted []api.Allocation, runs []api.Unit) error {
	holding, logged := map[string]string{}, map[string]bool{}
	for _, event := range stored {
		switch id, held := event.Data.AllocationID, holding[event.UnitID]; event.Type {
		case unit.EventCreated:
			logged[event.UnitID] = true
		case unit.EventAllocated:
			holding[event.UnitID], logged[id] = id, true
			if held != "" {
				return OneAllocation.Broken("the event %d of %s gives %s to %s, while %s has it",
					event.Sequence, event.Workload, event.UnitKey, id, held)
			}
		case unit.EventReleased:
			delete(holding, event.UnitID)
			if held != id {
				return NoEventSkips.Broken("the event %d of %s ends the allocation %s, which was not under way",
					event.Sequence, event.Workload, id)
			}
		case unit.EventDeleted:
			if held != "" {
				return NoEventSkips.Broken("the event %d of %s deletes %s, and none has ended its allocation %s",
					event.Sequence, event.Workload, event.UnitKey, held)
			}
		}
	}
	for _, held := range granted {
		if !logged[held.ID] {
			return NothingLost.Broken("the allocation %s of %s is in no event", held.ID, held.Unit.Key)
		}
	}
	for _, run := range runs {
		if !logged[run.ID] {
			return NothingLost.Broken("the run %s is in no event", run.Key)
		}
	}
	return nil
}
