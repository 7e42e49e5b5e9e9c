package lifecycle

import (
	"cmp"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// Backlog is how many events a pod keeps while control is away. Past it, changes back and forth
// merge and exits go unlisted; once there is room, the events still end at the pod's true state.
const Backlog = 128

// A token bucket limits the events that a pod's signals cause, so that one pod cannot flood its workload's event log. It holds
// SignalBurst tokens, gains one each signalInterval, and is refilled by each allocation. Changes that find it empty are merged.
const (
	SignalBurst    = 256
	signalInterval = time.Second
)

// EventLog holds a pod's events until control has stored them.
type EventLog struct {
	Events []link.Event `json:"events,omitempty"`
	Count  int          `json:"count,omitzero"`
	// These are the state that the events so far describe.
	Started      bool        `json:"started,omitzero"`
	Ready        bool        `json:"ready,omitzero"`
	NotAccepting bool        `json:"refusing,omitzero"`
	Activity     unit.Signal `json:"activity,omitzero"`
	// FullAt is when the token bucket has refilled.
	FullAt time.Time `json:"rested,omitzero"`
	// ReportBusyUntilNextEvent keeps the status busy while the bucket is empty, so that a pod that flaps causes few commits at control.
	// It affects only the status: stops and allocations go by Lifecycle.Activity.
	ReportBusyUntilNextEvent bool `json:"lingers,omitzero"`
}

// untilFull is how long the bucket takes to refill. It counts as full if the clock has been set back.
func (g *EventLog) untilFull(at time.Time) time.Duration {
	if left := g.FullAt.Sub(at); left > 0 && left <= (SignalBurst+1)*signalInterval {
		return left
	}
	return 0
}

// untilToken is how long the next signal's event must wait, if it is positive.
func (g *EventLog) untilToken(at time.Time) time.Duration {
	return g.untilFull(at) - (SignalBurst-1)*signalInterval
}

// takeToken reports whether a signal may have its event now, and counts it if so.
func (g *EventLog) takeToken(at time.Time) bool {
	if !g.hasRoom() || g.untilToken(at) > 0 {
		return false
	}
	g.spendToken(at)
	return true
}

func (g *EventLog) spendToken(at time.Time) {
	g.FullAt = at.Add(g.untilFull(at) + signalInterval).UTC()
}

func (g *EventLog) hasRoom() bool { return len(g.Events) < Backlog }

// add never writes over an event, so copies of a Lifecycle may share them.
func (g *EventLog) add(eventType unit.EventType, data unit.EventData, at time.Time) {
	g.Count++
	g.Events = append(g.Events[:len(g.Events):len(g.Events)], link.Event{Number: g.Count, Type: eventType, Time: at.UTC(), Data: data})
}

func (g *EventLog) acknowledge(number int) {
	for len(g.Events) > 0 && g.Events[0].Number <= number {
		g.Events = g.Events[1:]
	}
	if len(g.Events) == 0 {
		g.Events = nil
	}
}

// EmitEvents adds the events that lead from the last event's state to the pod's status.
func (l *Lifecycle) EmitEvents(status link.PodStatus, node string, at time.Time) {
	g := &l.EventLog
	if status.Phase == link.Running && !g.Started {
		g.Started = true
		g.add(unit.EventStarted, unit.EventData{Node: node, Revision: status.Revision}, at)
	}
	if status.Ready != g.Ready && g.hasRoom() {
		g.Ready = status.Ready
		if g.Ready {
			g.add(unit.EventReady, unit.EventData{}, at)
		} else {
			g.add(unit.EventUnready, unit.EventData{Reason: cmp.Or(status.Reason, "not ready")}, at)
		}
	}
	if status.Phase.Ended() {
		g.FullAt = time.Time{} // the last events must not wait for a token
	}
	l.emitSignalEvents(at)
}

func (l *Lifecycle) emitSignalEvents(at time.Time) {
	g := &l.EventLog
	g.ReportBusyUntilNextEvent = (l.Busy() || g.ReportBusyUntilNextEvent) && g.untilToken(at) > 0
	if l.NotAccepting != g.NotAccepting && g.takeToken(at) {
		g.NotAccepting = l.NotAccepting
		g.add(unit.EventAcceptingChanged, unit.EventData{Accepting: new(!l.NotAccepting)}, at)
	}
	if l.Activity != g.Activity && g.takeToken(at) {
		if l.Busy() {
			g.add(unit.EventBusy, unit.EventData{}, at)
		} else if l.Activity == unit.Idle || g.Activity == unit.Busy {
			g.add(unit.EventIdle, unit.EventData{}, at)
		}
		g.Activity = l.Activity
	}
}

// Exited adds the event for the end of a container's process.
func (l *Lifecycle) Exited(container string, exit api.Exit) {
	if l.EventLog.hasRoom() {
		l.EventLog.add(unit.EventExited, unit.EventData{Container: container, ExitCode: new(exit.Code), OOM: exit.OOM, Reason: exit.Reason},
			exit.At)
	}
}

// OOMKilled adds the event for processes of a container that the kernel has killed for memory.
func (l *Lifecycle) OOMKilled(container string, processes int, at time.Time) {
	if l.EventLog.hasRoom() {
		l.EventLog.add(unit.EventOOMKilled, unit.EventData{Container: container, Processes: processes}, at)
	}
}
