// Package lifecycle orders a pod's signals, its allocation and its stop against each other, without I/O.
// A Life is plain data, so a journal can hold it.
//
// Whoever runs a pod passes on its signals (Hear) and control's orders (Obey), calls Tick when time
// has passed and Tell after any change, and shows the result in the pod's files. When Drained, it shows
// the drain, hears the signals written by then, and if still Drained, calls Commit and stops the process.
package lifecycle

import (
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// Lifecycle is where one pod stands under the contract. The zero value is a new pod's.
type Lifecycle struct {
	// ReadySignalled is whether this run of the main containers has said that it is ready.
	ReadySignalled bool `json:"signalled,omitzero"`
	NotAccepting   bool `json:"refusing,omitzero"`
	// Activity is busy, idle or empty.
	Activity  unit.Signal `json:"activity,omitzero"`
	IdleSince Instant     `json:"idle_since,omitzero"`

	// Allocation is the allocation that the pod holds, which lapses at Expires unless that is 0.
	Allocation *link.Claim `json:"claim,omitzero"`
	Expires    Instant     `json:"expires,omitzero"`
	// Answered, Taken and Wakes are as link.Life describes them.
	Answered int `json:"answered,omitzero"`
	Taken    int `json:"taken,omitzero"`
	Wakes    int `json:"wakes,omitzero"`

	// State is state.json. Its deadline is for show: StopAt is the one that counts.
	State  unit.State `json:"state,omitzero"`
	StopAt Instant    `json:"stop_at,omitzero"`
	// StopCommitted means that nothing can hold the stop off any more.
	StopCommitted bool `json:"committed,omitzero"`

	EventLog EventLog `json:"log,omitzero"`
}

// Busy reports whether the pod has work in hand.
func (l *Lifecycle) Busy() bool { return l.Activity == unit.Busy }

// Protected reports whether a stop must wait for the pod.
func (l *Lifecycle) Protected() bool { return l.Busy() || l.Allocation != nil }

// AcceptsTraffic reports whether the pod, if it is ready, may be given new traffic.
func (l *Lifecycle) AcceptsTraffic() bool { return !l.NotAccepting && !l.State.Draining }

// HandleSignal takes a signal. After an error, which is an *api.Error, nothing has changed.
func (l *Lifecycle) HandleSignal(said unit.Said, now Now) error {
	switch said.Signal {
	case unit.Ready:
		l.ReadySignalled = true
	case unit.Accepting:
		l.NotAccepting = !said.Accepting
	case unit.Busy:
		if l.StopCommitted {
			return api.Errorf(api.Conflict, "the pod is stopping (%s), so take no new work", l.State.Reason)
		}
		l.Activity, l.Expires = unit.Busy, 0
	case unit.Idle:
		if l.Activity != unit.Idle {
			l.Activity, l.IdleSince = unit.Idle, now.Instant
		}
	case unit.Release:
		if l.Allocation == nil || l.Allocation.Generation != said.Generation {
			return api.Errorf(api.Conflict, "the unit holds no allocation of generation %d; read allocation.json", said.Generation)
		}
		l.release(unit.ReasonRelease, now.Wall)
		l.Activity = ""
	case unit.Shutdown:
		l.release(unit.ReasonShutdown, now.Wall)
		l.drain(unit.ReasonShutdown, 0, now)
	}
	l.emitSignalEvents(now.Wall)
	return nil
}

// HasNewAllocation reports whether orders hold a claim that is yet to be answered. Hear what the pod has written before obeying those.
func (l *Lifecycle) HasNewAllocation(orders link.Orders) bool {
	return orders.Claim != nil && orders.Claim.Generation > l.Answered
}

// ApplyAssignment takes control's latest word, which may be repeated. Stop is the assignment's, and ready is whether the pod is.
func (l *Lifecycle) ApplyAssignment(orders link.Orders, stop string, ready bool, now Now) {
	l.EventLog.acknowledge(orders.Noted)
	if orders.Wakes > l.Wakes && !l.State.Draining {
		l.Wakes, l.IdleSince = orders.Wakes, now.Instant
	}
	switch claim := orders.Claim; {
	case l.HasNewAllocation(orders):
		l.Answered = claim.Generation
		if ready && l.AcceptsTraffic() && !l.Protected() {
			l.Allocation, l.Taken, l.EventLog.FullAt = claim, claim.Generation, time.Time{}
			if claim.TTLSeconds > 0 {
				l.Expires = now.after(claim.TTLSeconds)
			}
		}
	case l.Allocation == nil:
	case claim != nil && claim.ID == l.Allocation.ID:
		l.Allocation = claim
	case claim == nil && stop != "":
		l.Allocation, l.Expires = nil, 0 // control has logged why
	}
	if stop != "" {
		l.drain(stop, orders.DrainSeconds, now)
	}
}

// Tick does what has come due, and gives how long it is until more may, or 0 if nothing will.
func (l *Lifecycle) Tick(orders link.Orders, now Now) (wait time.Duration) {
	due := func(at Instant) bool {
		left := at.sub(now.Instant)
		if left > 0 && (wait == 0 || left < wait) {
			wait = left
		}
		return left <= 0
	}
	if l.NotAccepting != l.EventLog.NotAccepting || l.Activity != l.EventLog.Activity || l.EventLog.ReportBusyUntilNextEvent && !l.Busy() {
		due(now.Instant + Instant(l.EventLog.untilToken(now.Wall))) // Tell has news then
	}
	if l.Expires != 0 && due(l.Expires) {
		l.release(unit.ReasonTTL, now.Wall)
	}
	if orders.IdleSeconds > 0 && l.Activity == unit.Idle && l.Allocation == nil && !l.State.Draining &&
		due(l.IdleSince.after(orders.IdleSeconds)) {
		l.drain(unit.ReasonIdle, orders.DrainSeconds, now)
	}
	if l.State.Draining && !l.StopCommitted && !due(l.StopAt) {
		if shown := now.wallTime(l.StopAt); shown.Sub(l.State.Deadline).Abs() > clockSlack {
			l.State.Deadline = shown
		}
	}
	return wait
}

// drain begins a drain, or brings its deadline forward. The first reason stays.
func (l *Lifecycle) drain(reason string, seconds int, now Now) {
	stopAt := now.after(seconds)
	if l.StopCommitted || l.State.Draining && min(stopAt, l.StopAt) == l.StopAt {
		return
	}
	if !l.State.Draining {
		l.State.Draining, l.State.Reason = true, reason
	}
	l.StopAt, l.State.Deadline = stopAt, now.wallTime(stopAt)
	l.EventLog.add(unit.EventDraining, unit.EventData{Reason: l.State.Reason, Deadline: l.State.Deadline}, now.Wall)
}

// Drained reports whether the pod is draining and its stop has nothing left to wait for.
func (l *Lifecycle) Drained(now Now) bool {
	return l.State.Draining && !l.StopCommitted && (!l.Protected() || now.Instant >= l.StopAt)
}

// CommitStop records that the pod is stopping. The reason counts if it was not draining.
func (l *Lifecycle) CommitStop(reason string, at time.Time) {
	l.StopCommitted = true
	if !l.State.Draining {
		l.State = unit.State{Draining: true, Reason: reason, Deadline: at.UTC().Truncate(time.Millisecond)}
	}
}

// RunEnded clears what the main containers have said, and ends their allocation. It reports
// whether they had one: the pod then holds what a caller left in it, and must be replaced.
func (l *Lifecycle) RunEnded(at time.Time) (wasAllocated bool) {
	wasAllocated = l.Allocation != nil
	if l.StopCommitted {
		l.release(unit.ReasonStop, at)
	} else {
		l.release(unit.ReasonCrash, at)
	}
	l.ReadySignalled, l.NotAccepting, l.Activity = false, false, ""
	return wasAllocated
}

func (l *Lifecycle) release(reason string, at time.Time) {
	if l.Allocation != nil {
		l.EventLog.add(unit.EventReleased, unit.EventData{AllocationID: l.Allocation.ID, Generation: l.Allocation.Generation, Reason: reason}, at)
		l.Allocation, l.Expires, l.EventLog.ReportBusyUntilNextEvent = nil, 0, false
	}
}

// View lays the allocation and the drain over the files of a unit that has neither.
func (l *Lifecycle) View(files unit.Files, ready bool) unit.SignalResponse {
	files.State = l.State
	if l.Allocation != nil {
		files.Allocation, files.Unit.Labels, files.UserData = &l.Allocation.Allocation, l.Allocation.Labels, l.Allocation.UserData
	}
	return unit.SignalResponse{Ready: ready, Accepting: !l.NotAccepting, Busy: l.Busy(), Files: files}
}

// Status is what control is told.
func (l *Lifecycle) Status() link.Life {
	return link.Life{
		Refusing: l.NotAccepting, Busy: l.Busy() || l.EventLog.ReportBusyUntilNextEvent, Answered: l.Answered, Taken: l.Taken, Wakes: l.Wakes, Claim: l.Allocation,
		Draining: l.State.Reason, Deadline: l.State.Deadline, Events: l.EventLog.Events,
	}
}
