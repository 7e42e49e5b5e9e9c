package pod

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/contract/life"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Balanced reports whether the pod may have balanced traffic.
func (p *Pod) Balanced() bool { return p.Ready() && p.Life.Open() }

// Heard records a signal, unless it comes too late.
func (p *Pod) Heard(said unit.Said, now life.Now) error {
	p.commit(now.Wall)
	return p.Life.Hear(said, now)
}

// Obey takes control's latest assignment: it answers a claim, and begins a drain.
func (p *Pod) Obey(assignment *link.Assignment, now life.Now) {
	p.Life.Obey(assignment.Orders, assignment.Stop, p.Ready(), now)
}

// Withdrawn ends a pod that control has written off. One that said busy while control could not hear it was promised a drain, and has it.
func (p *Pod) Withdrawn(last link.Orders, now life.Now) {
	told := p.Life.Log.Activity == unit.Busy && !slices.ContainsFunc(p.Life.Log.Events, func(e link.Event) bool {
		return e.Type == unit.EventBusy
	})
	if p.Life.Busy() && !told {
		p.Life.Obey(last, "replaced", p.Ready(), now)
	} else {
		p.Stop("delete")
	}
}

// StopIfDrained commits the stop of a draining pod that nothing protects any more.
func (p *Pod) StopIfDrained(now life.Now) {
	if p.Life.Drained(now) {
		p.Stop(p.Life.State.Reason)
		p.commit(now.Wall)
	}
}

// Tell brings the pod's events up to date. It belongs before each write of the journal.
func (p *Pod) Tell(node string, now time.Time) {
	p.commit(now)
	p.Life.Tell(p.Status(), node, now)
}

func (p *Pod) commit(now time.Time) {
	if p.End != nil {
		p.Life.Commit(p.End.Cause, now)
	}
}

// runEnded follows an exit. A main container takes the signals and the allocation with it, unless it has finished and others go on.
func (p *Pod) runEnded(i int, exit api.Exit) {
	content := &p.Spec.Containers[i]
	p.Life.Exited(content.Name, exit)
	if content.Role != spec.Main || p.Containers[i].Finished && p.End == nil {
		return
	}
	if p.Life.RunEnded(exit.At) && p.End == nil {
		p.End = &End{Phase: link.Stopped, Cause: unit.ReasonCrash, Reason: fmt.Sprintf("container %s %s while the unit was allocated",
			content.Name, exit.Reason)}
	}
}
