// Package lifecycle orders a pod's signals, its allocation and its stop against each other, without I/O.
// A Lifecycle is plain data, so it can be journalled.
//
// Whoever runs a pod calls HandleSignal and ApplyAssignment as those arrive, Tick when time has passed, and EmitEvents after any change,
// and writes the View to the pod's files. When the pod is Drained, the caller publishes the drain and handles the signals written by
// then. If the pod is still Drained, it calls CommitStop and stops the process.
package lifecycle

import (
	"cmp"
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
	// Reservation is set while the busy is that of a reserve signal.
	Reservation *Reservation `json:"reservation,omitzero"`
	// Allocating lasts from an allocate signal until control's claim arrives.
	Allocating bool        `json:"allocating,omitzero"`
	Health     HealthState `json:"health,omitzero"`

	// Allocation is the pod's present one, which lapses at Expires unless that is 0.
	Allocation *link.Claim `json:"claim,omitzero"`
	Expires    Instant     `json:"expires,omitzero"`
	// Answered, Taken and Wakes are as link.LifecycleStatus describes them.
	Answered int `json:"answered,omitzero"`
	Taken    int `json:"taken,omitzero"`
	Wakes    int `json:"wakes,omitzero"`

	// EndsAt, unless 0, is when the unit's time to live ends. ExpiresAt is the same by control's clock.
	EndsAt    Instant   `json:"ends_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`

	// JoinsAnswered and JoinsRefused are as link.LifecycleStatus describes them.
	JoinsAnswered int   `json:"joins_answered,omitzero"`
	JoinsRefused  []int `json:"joins_refused,omitempty"`
	// Callers are the allocation's latest, and TakenFrom names the counters and lists that any of its callers has taken from.
	Callers   []unit.Caller `json:"callers,omitempty"`
	TakenFrom []string      `json:"taken_from,omitempty"`
	// Outlived is the allocation that ended with the main containers. The files go on showing it, for the sidecars.
	Outlived *link.Claim `json:"outlived,omitzero"`

	// Declared is what Published starts as.
	Declared  unit.Published  `json:"declared,omitzero"`
	Published *unit.Published `json:"published,omitzero"`
	// ChangeIDs are those of the latest counters signals that had one.
	ChangeIDs []string `json:"change_ids,omitempty"`

	// State is state.json. Its deadline is for display: StopAt is the one that counts.
	State  unit.State `json:"state,omitzero"`
	StopAt Instant    `json:"stop_at,omitzero"`
	// StopCommitted means that nothing can delay the stop any more.
	StopCommitted bool `json:"committed,omitzero"`

	EventLog EventLog `json:"log,omitzero"`
}

// Busy reports whether the pod has work in hand.
func (l *Lifecycle) Busy() bool { return l.Activity == unit.Busy }

// Protected reports whether a stop must wait for the pod.
func (l *Lifecycle) Protected() bool { return l.Busy() || l.Allocation != nil || l.Allocating }

// AcceptsTraffic reports whether the pod, if it is ready, may be given new traffic.
func (l *Lifecycle) AcceptsTraffic() bool { return !l.NotAccepting && !l.State.Draining }

// HandleSignal takes a signal. After an error, which is an *api.Error, nothing has changed.
func (l *Lifecycle) HandleSignal(request unit.SignalRequest, now Now) error {
	switch request.Signal {
	case unit.Ready:
		l.ReadySignalled = true
	case unit.Accepting:
		l.NotAccepting = !request.Accepting
	case unit.Busy:
		if err := l.checkNotStopping(); err != nil {
			return err
		}
		l.Activity, l.Expires, l.Reservation = unit.Busy, 0, nil
	case unit.Allocate:
		if err := l.allocate(now); err != nil {
			return err
		}
	case unit.Reserve:
		if err := l.reserve(request, now); err != nil {
			return err
		}
	case unit.Health:
		l.Health.Signalled = l.Health.NextCheck != 0
	case unit.Idle:
		l.Reservation, l.Allocating = nil, false
		if l.Activity != unit.Idle {
			l.Activity, l.IdleSince = unit.Idle, now.Instant
		}
	case unit.Release:
		if l.Allocation == nil || l.Allocation.Generation != request.Generation {
			return api.Errorf(api.Conflict, "the unit holds no allocation of generation %d; read allocation.json", request.Generation)
		}
		if err := l.checkEmpty(request.IfEmpty); err != nil {
			return err
		}
		if request.KeepCounts {
			l.keepCounts()
		}
		l.release(unit.ReasonRelease, now.Wall)
		l.Activity = ""
	case unit.SetLabels:
		return l.changeLabels(request.Labels)
	case unit.SetCounters:
		return l.changeCounters(request.Counters)
	case unit.Shutdown:
		l.release(unit.ReasonShutdown, now.Wall)
		l.drain(unit.ReasonShutdown, 0, now)
	}
	l.emitSignalEvents(now.Wall)
	return nil
}

// HasNewAllocation reports whether desired has an allocation that is not answered yet.
func (l *Lifecycle) HasNewAllocation(desired link.LifecycleSpec) bool {
	return desired.Claim != nil && desired.Claim.Generation > l.Answered
}

// ApplyAssignment applies the desired lifecycle and the stop reason of control's latest assignment. It is safe to repeat.
func (l *Lifecycle) ApplyAssignment(desired link.LifecycleSpec, stop string, ready bool, now Now) {
	l.EventLog.acknowledge(desired.AckedEvent)
	if desired.Wakes > l.Wakes && !l.State.Draining {
		l.Wakes, l.IdleSince = desired.Wakes, now.Instant
	}
	switch allocation := desired.Claim; {
	case l.HasNewAllocation(desired):
		l.Answered = allocation.Generation
		l.accept(allocation, ready, now)
	case l.Allocation == nil:
	case allocation != nil && allocation.ID == l.Allocation.ID:
		l.Allocation = allocation
	case allocation == nil && stop != "":
		l.Allocation, l.Expires = nil, 0 // control has logged why
	}
	l.answerJoins(desired.Joins, ready, now)
	if stop != "" {
		l.drain(stop, desired.DrainSeconds, now)
	}
}

// SetExpiry takes the end of the unit's time to live. One that it has already stays where it is, so it is safe to repeat.
func (l *Lifecycle) SetExpiry(expiry link.Expiry, now Now) {
	if expiry.At.Equal(l.ExpiresAt) {
		return
	}
	l.ExpiresAt, l.EndsAt = expiry.At, 0
	if !expiry.At.IsZero() {
		l.EndsAt = now.Instant + Instant(max(expiry.LeftMillis, 0))*Instant(time.Millisecond)
	}
}

// StopUnused begins the stop of a pod that its node has found unused for long enough, unless it is protected.
func (l *Lifecycle) StopUnused(desired link.LifecycleSpec, now Now) {
	if !l.Protected() && !l.State.Draining {
		l.drain(unit.ReasonIdle, desired.DrainSeconds, now)
	}
}

// Tick applies the timeouts that have passed. It returns the time until the next one, or 0 if there is none.
func (l *Lifecycle) Tick(desired link.LifecycleSpec, now Now) (wait time.Duration) {
	due := func(at Instant) bool {
		left := at.sub(now.Instant)
		if left > 0 && (wait == 0 || left < wait) {
			wait = left
		}
		return left <= 0
	}
	if l.NotAccepting != l.EventLog.NotAccepting || l.Activity != l.EventLog.Activity || l.EventLog.ReportBusyUntilNextEvent && !l.Busy() {
		due(now.Instant + Instant(l.EventLog.untilToken(now.Wall))) // EmitEvents has a token then
	}
	if r := l.Reservation; r != nil && r.Until != 0 && due(r.Until) {
		l.endReservation()
	}
	if l.Expires != 0 && due(l.Expires) {
		l.release(unit.ReasonTTL, now.Wall)
	}
	if l.EndsAt != 0 && due(l.EndsAt) {
		l.drain(unit.ReasonExpired, 0, now)
	}
	if desired.IdleSeconds > 0 && !desired.IdleWhenUnused && l.Activity == unit.Idle && !l.Protected() && !l.State.Draining &&
		due(l.IdleSince.after(desired.IdleSeconds)) {
		l.drain(unit.ReasonIdle, desired.DrainSeconds, now)
	}
	if l.State.Draining && !l.StopCommitted && !due(l.StopAt) {
		if deadline := now.wallTime(l.StopAt); deadline.Sub(l.State.Deadline).Abs() > clockSlack {
			l.State.Deadline = deadline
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
	l.StopCommitted, l.Allocating = true, false
	if !l.State.Draining {
		l.State = unit.State{Draining: true, Reason: reason, Deadline: at.UTC().Truncate(time.Millisecond)}
	}
}

// RunEnded clears the main containers' signals, and ends their allocation. It reports
// whether they had one: the pod then has what a caller left in it, and must be replaced.
func (l *Lifecycle) RunEnded(at time.Time) (wasAllocated bool) {
	wasAllocated = l.Allocation != nil || l.Allocating
	l.Outlived = cmp.Or(l.Allocation, l.Outlived)
	if l.StopCommitted {
		l.release(unit.ReasonStop, at)
	} else {
		l.release(unit.ReasonCrash, at)
	}
	l.ReadySignalled, l.NotAccepting, l.Activity = false, false, ""
	l.Reservation, l.Allocating, l.Health = nil, false, HealthState{}
	if l.Outlived == nil && !l.StopCommitted {
		l.unpublish()
	}
	return wasAllocated
}

func (l *Lifecycle) release(reason string, at time.Time) {
	if l.Allocation != nil {
		data := unit.EventData{AllocationID: l.Allocation.ID, Generation: l.Allocation.Generation, Reason: reason}
		l.EventLog.add(unit.EventReleased, data, at)
		l.Allocation, l.Expires, l.EventLog.ReportBusyUntilNextEvent = nil, 0, false
		if reason == unit.ReasonRelease || reason == unit.ReasonTTL { // after any other end the pod goes, and sidecars may want them
			l.dismissCallers()
		}
	}
}

// View adds the allocation, the drain and what the pod has published to the files of a unit that has none of those.
func (l *Lifecycle) View(files unit.Files, ready bool) unit.SignalResponse {
	files.State = l.State
	if shown := cmp.Or(l.Allocation, l.Outlived); shown != nil {
		files.Allocation, files.Unit.Labels, files.UserData = &shown.Allocation, shown.Labels, shown.UserData
	}
	published := l.Published.Value()
	files.Unit.Labels, files.Unit.Annotations = l.Published.Under(files.Unit.Labels), published.Annotations
	if !l.Declared.None() {
		files.Counters = &unit.CountersFile{Counts: published.Counts, Callers: l.Callers}
	}
	return unit.SignalResponse{Ready: ready, Accepting: !l.NotAccepting, Busy: l.Busy(), Allocating: l.Allocating, Files: files}
}

// Status is what control is told.
func (l *Lifecycle) Status() link.LifecycleStatus {
	return link.LifecycleStatus{
		NotAccepting: l.NotAccepting, Busy: l.Busy() || l.Allocating || l.EventLog.ReportBusyUntilNextEvent, Allocating: l.Allocating,
		Answered: l.Answered, Taken: l.Taken, Wakes: l.Wakes, Claim: l.Allocation,
		JoinsAnswered: l.JoinsAnswered, JoinsRefused: l.JoinsRefused, Published: l.Published,
		Draining: l.State.Reason, Deadline: l.State.Deadline, Events: l.EventLog.Events,
	}
}
