package pod

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Balanced reports whether the pod may have balanced traffic.
func (p *Pod) Balanced() bool { return p.Ready() && p.Lifecycle.AcceptsTraffic() }

// HandleSignal records a signal, unless it comes too late.
func (p *Pod) HandleSignal(request unit.SignalRequest, now lifecycle.Now) error {
	p.commitStop(now.Wall)
	return p.Lifecycle.HandleSignal(request, now)
}

// ApplyAssignment takes control's latest assignment: it accepts or rejects an allocation, and begins a drain.
func (p *Pod) ApplyAssignment(assignment *link.Assignment, now lifecycle.Now) {
	p.Lifecycle.SetExpiry(assignment.Lifecycle.Expiry, now)
	p.Lifecycle.ApplyAssignment(assignment.Lifecycle, assignment.Stop, p.Ready(), now)
}

// Withdrawn ends a pod that control has given up. A pod that signalled busy while control was unreachable still gets its drain.
func (p *Pod) Withdrawn(last link.LifecycleSpec, now lifecycle.Now) {
	reported := p.Lifecycle.EventLog.Activity == unit.Busy && !slices.ContainsFunc(p.Lifecycle.EventLog.Events, func(e link.Event) bool {
		return e.Type == unit.EventBusy
	})
	if p.Lifecycle.Busy() && !reported || p.Lifecycle.Allocating {
		p.Lifecycle.ApplyAssignment(last, "replaced", p.Ready(), now)
	} else {
		p.Stop("delete")
	}
}

// StopIfDrained commits the stop of a draining pod that nothing protects any more.
func (p *Pod) StopIfDrained(now lifecycle.Now) {
	if p.Lifecycle.Drained(now) {
		p.Stop(p.Lifecycle.State.Reason)
		p.commitStop(now.Wall)
	}
}

// EmitEvents brings the pod's events up to date. It belongs before each write of the journal.
func (p *Pod) EmitEvents(node string, now time.Time) {
	p.commitStop(now)
	p.Lifecycle.EmitEvents(p.Status(), node, now)
}

func (p *Pod) commitStop(now time.Time) {
	if p.End != nil {
		p.Lifecycle.CommitStop(p.End.Cause, now)
	}
}

// runEnded follows an exit. A main container takes the signals and the allocation with it, unless it has finished and others go on.
func (p *Pod) runEnded(i int, exit api.Exit) {
	content := &p.Spec.Containers[i]
	p.Lifecycle.Exited(content.Name, exit)
	if content.Role != spec.Main || p.Containers[i].Finished && p.End == nil {
		return
	}
	if p.Lifecycle.RunEnded(exit.At) && p.End == nil {
		p.End = &End{Phase: link.Stopped, Cause: unit.ReasonCrash, Reason: fmt.Sprintf("container %s %s while the unit was allocated",
			content.Name, exit.Reason)}
	}
}
