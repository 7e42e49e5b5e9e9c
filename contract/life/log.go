package life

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

// A pod's signals make SignalBurst events at once, and then one each signalPace, so that it cannot turn its
// workload's log over. The rest merge, as past the backlog. Each allocation brings a new burst.
const (
	SignalBurst = 256
	signalPace  = time.Second
)

// Log holds a pod's events until control has stored them.
type Log struct {
	Events []link.Event `json:"events,omitempty"`
	Count  int          `json:"count,omitzero"`
	// These are what the events so far have said.
	Started  bool        `json:"started,omitzero"`
	Ready    bool        `json:"ready,omitzero"`
	Refusing bool        `json:"refusing,omitzero"`
	Activity unit.Signal `json:"activity,omitzero"`
	// Rested is when the whole burst is there again.
	Rested time.Time `json:"rested,omitzero"`
	// Lingers means that control is still told that the pod is busy. Past the burst it hears of busy at once, and of its end
	// with the next event, so that a pod that flaps causes few commits. Stops and claims go by the pod's own word.
	Lingers bool `json:"lingers,omitzero"`
}

// owed is how long it is until the pod has rested. A clock that was set back forgives it all.
func (g *Log) owed(at time.Time) time.Duration {
	if owed := g.Rested.Sub(at); owed > 0 && owed <= (SignalBurst+1)*signalPace {
		return owed
	}
	return 0
}

// pause is how long the next signal's event must wait, if it is positive.
func (g *Log) pause(at time.Time) time.Duration { return g.owed(at) - (SignalBurst-1)*signalPace }

// admitSignal reports whether a signal may have its event now, and counts it if so.
func (g *Log) admitSignal(at time.Time) bool {
	if !g.hasRoom() || g.pause(at) > 0 {
		return false
	}
	g.Rested = at.Add(g.owed(at) + signalPace).UTC()
	return true
}

func (g *Log) hasRoom() bool { return len(g.Events) < Backlog }

// add never writes over an event, so copies of a Life may share them.
func (g *Log) add(eventType unit.EventType, data unit.EventData, at time.Time) {
	g.Count++
	g.Events = append(g.Events[:len(g.Events):len(g.Events)], link.Event{Number: g.Count, Type: eventType, Time: at.UTC(), Data: data})
}

func (g *Log) acknowledge(number int) {
	for len(g.Events) > 0 && g.Events[0].Number <= number {
		g.Events = g.Events[1:]
	}
	if len(g.Events) == 0 {
		g.Events = nil
	}
}

// Tell adds the events that lead from what was last told to the pod's status, on a node.
func (l *Life) Tell(status link.PodStatus, node string, at time.Time) {
	g := &l.Log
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
		g.Rested = time.Time{} // there is no later
	}
	l.tellSignals(at)
}

func (l *Life) tellSignals(at time.Time) {
	g := &l.Log
	g.Lingers = (l.Busy() || g.Lingers) && g.pause(at) > 0
	if l.Refusing != g.Refusing && g.admitSignal(at) {
		g.Refusing = l.Refusing
		g.add(unit.EventAcceptingChanged, unit.EventData{Accepting: new(!l.Refusing)}, at)
	}
	if l.Activity != g.Activity && g.admitSignal(at) {
		if l.Busy() {
			g.add(unit.EventBusy, unit.EventData{}, at)
		} else if l.Activity == unit.Idle || g.Activity == unit.Busy {
			g.add(unit.EventIdle, unit.EventData{}, at)
		}
		g.Activity = l.Activity
	}
}

// Exited tells of the end of a container's process.
func (l *Life) Exited(container string, exit api.Exit) {
	if l.Log.hasRoom() {
		l.Log.add(unit.EventExited, unit.EventData{Container: container, ExitCode: new(exit.Code), OOM: exit.OOM, Reason: exit.Reason},
			exit.At)
	}
}
