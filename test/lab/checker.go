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

// Those that a Checker checks.
const (
	NothingLost   Invariant = "nothing acknowledged is lost"
	OneAllocation Invariant = "no unit has two allocations"
	NoEventSkips  Invariant = "no event is skipped"
)

// Violation is the error of an invariant that did not hold.
type Violation struct {
	Invariant Invariant
	How       string
}

func (b *Violation) Error() string { return fmt.Sprintf("%q is broken: %s", b.Invariant, b.How) }

// Broken makes a *Violation.
func (i Invariant) Broken(format string, args ...any) error {
	return &Violation{i, fmt.Sprintf(format, args...)}
}

// Checker makes calls to control and remembers what it has acknowledged. An answer that contradicts
// an earlier one is a *Violation; any other error is the call's own. It is safe for concurrent use.
type Checker struct {
	client *client.Client

	mutex sync.Mutex
	// applied holds, by workload and revision, the VERSION of the first container.
	applied     map[string]map[int]string
	granted     map[string][]api.Allocation // by workload
	allocations map[string]string           // allocations, by pod
	runs        map[string][]api.Unit       // by workload
	read        map[string][]unit.Event     // by workload
}

// NewChecker makes an empty one.
func NewChecker(control *client.Client) *Checker {
	return &Checker{
		client: control, applied: map[string]map[int]string{}, granted: map[string][]api.Allocation{},
		allocations: map[string]string{}, runs: map[string][]api.Unit{}, read: map[string][]unit.Event{},
	}
}

func (c *Checker) locked(do func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	do()
}

// Counts gives how many of a workload's applies and allocations have been acknowledged.
func (c *Checker) Counts(workload string) (applied, granted int) {
	c.locked(func() { applied, granted = len(c.applied[workload]), len(c.granted[workload]) })
	return applied, granted
}

// Plan plans a spec, which must be against the last acknowledged revision or a later one.
func (c *Checker) Plan(ctx context.Context, workload, text string) (api.Plan, error) {
	last := 0
	c.locked(func() { last = slices.Max(append(slices.Collect(maps.Keys(c.applied[workload])), 0)) })
	plan, err := client.Send[api.Plan](ctx, c.client, api.PlanWorkload.Endpoint, At(workload), strings.NewReader(text))
	if err == nil && plan.ExpectedRevision < last {
		err = NothingLost.Broken("%s is at the revision %d, and %d was acknowledged", workload, plan.ExpectedRevision, last)
	}
	return plan, err
}

// Apply applies a plan. The variable VERSION of its first container tells its revision from others.
func (c *Checker) Apply(ctx context.Context, plan api.Plan) (api.Applied, error) {
	workload, version := plan.Spec.Name, plan.Spec.Pod.Containers[0].Env["VERSION"].Text
	applied, err := client.Call(ctx, c.client, api.ApplyWorkload, At(workload), plan.Apply())
	if err != nil {
		return applied, err
	}
	c.locked(func() {
		if c.applied[workload] == nil {
			c.applied[workload] = map[int]string{}
		}
		if other, taken := c.applied[workload][applied.Revision]; taken && other != version {
			err = NothingLost.Broken("the revision %d of %s was given to the versions %s and %s",
				applied.Revision, workload, other, version)
		}
		c.applied[workload][applied.Revision] = version
	})
	return applied, err
}

// Allocate asks for a unit, which is the key's until Done. After an error, repeat the key.
func (c *Checker) Allocate(ctx context.Context, workload, key string, waitSeconds int) (api.Allocation, error) {
	allocation, err := client.Call(ctx, c.client, api.Allocate, At(workload).WithHeader(api.IdempotencyHeader, key),
		api.NewAllocation{WaitSeconds: waitSeconds})
	if err != nil {
		return allocation, err
	}
	c.locked(func() {
		c.granted[workload] = append(c.granted[workload], allocation)
		if allocation.Ended != "" {
			return
		}
		if other := c.allocations[allocation.Unit.Pod]; other != "" {
			err = OneAllocation.Broken("%s.%s is allocated as both %s and %s", allocation.Unit.Key, workload, other, allocation.ID)
		}
		c.allocations[allocation.Unit.Pod] = allocation.ID
	})
	return allocation, err
}

// Done belongs before whatever ends an allocation.
func (c *Checker) Done(allocation api.Allocation) {
	c.locked(func() {
		if c.allocations[allocation.Unit.Pod] == allocation.ID {
			delete(c.allocations, allocation.Unit.Pod)
		}
	})
}

// StartRun starts a run of a job.
func (c *Checker) StartRun(ctx context.Context, workload string) (api.Unit, error) {
	run, err := client.Call(ctx, c.client, api.StartRun, At(workload), api.NewRun{})
	if err == nil {
		c.locked(func() { c.runs[workload] = append(c.runs[workload], run) })
	}
	return run, err
}

// Follow reads the events after those that it has read. Only one goroutine may follow a workload.
func (c *Checker) Follow(ctx context.Context, workload string, waitSeconds int) ([]unit.Event, error) {
	after := 0
	c.locked(func() { after = len(c.read[workload]) })
	page, err := c.page(ctx, workload, after, waitSeconds)
	c.locked(func() { c.read[workload] = append(c.read[workload], page.Events...) })
	return page.Events, err
}

func (c *Checker) page(ctx context.Context, workload string, after, waitSeconds int) (api.Events, error) {
	page, err := client.Get(ctx, c.client, api.ListEvents,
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

// Audit compares all that control has stored of a workload with what it had acknowledged before the call. It gives the workload's events.
func (c *Checker) Audit(ctx context.Context, workload string) (stored []unit.Event, _ error) {
	var applied map[int]string
	var granted []api.Allocation
	var runs []api.Unit
	var read []unit.Event
	c.locked(func() {
		applied, granted, runs, read = maps.Clone(c.applied[workload]), c.granted[workload], c.runs[workload], c.read[workload]
	})
	for revision, version := range applied {
		found, err := client.Get(ctx, c.client, api.GetRevision, At(workload, strconv.Itoa(revision)))
		if api.Is(err, api.NotFound) || err == nil && found.Pod.Containers[0].Env["VERSION"].Text != version {
			err = NothingLost.Broken("the revision %d of %s no longer has the version %s", revision, workload, version)
		}
		if err != nil {
			return nil, err
		}
	}
	for more := true; more; {
		page, err := c.page(ctx, workload, len(stored), 0)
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
	current, logged := map[string]string{}, map[string]bool{}
	for _, event := range stored {
		switch id, allocation := event.Data.AllocationID, current[event.UnitID]; event.Type {
		case unit.EventCreated:
			logged[event.UnitID] = true
		case unit.EventAllocated:
			current[event.UnitID], logged[id] = id, true
			if allocation != "" {
				return OneAllocation.Broken("the event %d of %s gives %s to %s, while %s has it",
					event.Sequence, event.Workload, event.UnitKey, id, allocation)
			}
		case unit.EventReleased:
			delete(current, event.UnitID)
			if allocation != id {
				return NoEventSkips.Broken("the event %d of %s ends the allocation %s, which was not under way",
					event.Sequence, event.Workload, id)
			}
		case unit.EventDeleted:
			if allocation != "" {
				return NoEventSkips.Broken("the event %d of %s deletes %s, and none has ended its allocation %s",
					event.Sequence, event.Workload, event.UnitKey, allocation)
			}
		}
	}
	for _, allocation := range granted {
		if !logged[allocation.ID] {
			return NothingLost.Broken("the allocation %s of %s is in no event", allocation.ID, allocation.Unit.Key)
		}
	}
	for _, run := range runs {
		if !logged[run.ID] {
			return NothingLost.Broken("the run %s is in no event", run.Key)
		}
	}
	return nil
}
