// Package liveness follows nodes' sessions, and is the controller that acts on their silence.
package liveness

import (
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/unit"
)

// Timeouts are how long a node may be silent.
type Timeouts struct {
	// Lost is the time until its units show as lost and leave the balancers.
	Lost time.Duration
	// Abandoned is the time until new units replace its stateless ones.
	Abandoned time.Duration
}

// DefaultTimeouts are those of every cluster but those of tests.
var DefaultTimeouts = Timeouts{Lost: 10 * time.Second, Abandoned: time.Minute}

// BeginSession ends any earlier session of a node, and gives the id of the new one. The node is connected once it has reported.
func BeginSession(tx *state.Tx, node string, protocol int) (id int64, _ error) {
	n, err := tx.Node(node)
	if err != nil {
		return 0, err
	}
	EndSession(tx, node, n.Session.ID, tx.Now, true)
	tx.UpdateNodeReport(node, func(r *state.NodeReport) { r.Inventory = nil })
	id = int64(tx.Savepoint())
	tx.UpdateSession(node, func(s *state.Session) { s.ID, s.Refused = id, "" })
	if n.Protocol != protocol {
		tx.UpdateNode(node, func(n *record.Node) { n.Protocol = protocol })
	}
	return id, nil
}

// Connect notes that a node has said what it runs.
func Connect(tx *state.Tx, node string) {
	n := tx.UpdateSession(node, func(s *state.Session) { s.Liveness, s.HungUp = state.Connected, false })
	if n.Unbalanced {
		tx.UpdateNode(node, func(n *record.Node) { n.Unbalanced, n.HungUp = false, false })
	}
}

// EndSession ends a session unless it is over. The node's silence counts from when it was last heard.
func EndSession(tx *state.Tx, node string, id int64, heard time.Time, hungUp bool) {
	if n := state.Nodes.Get(tx, node); n == nil || id == 0 || n.Session.ID != id {
		return
	}
	tx.UpdateSession(node, func(s *state.Session) {
		s.ID = 0
		if s.Liveness == state.Connected {
			s.Liveness, s.SilentSince, s.HungUp = state.Away, heard, hungUp
		}
	})
}

// RestartSessions has every node connect and report afresh, as after a start of control. Their silence counts from now.
func RestartSessions(tx *state.Tx) {
	for _, n := range state.Nodes.List(tx, "") {
		tx.UpdateSession(n.Name, func(s *state.Session) { s.ID, s.Liveness, s.SilentSince = 0, state.Away, tx.Now })
	}
}

// Controller has one key, the empty one, since what becomes of a silent node depends on all the others.
func Controller(timeouts Timeouts) engine.Controller {
	return engine.Controller{Kind: "liveness", Triggers: triggers, Reconcile: timeouts.reconcile}
}

func triggers(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
	for _, change := range state.Nodes.Writes(changes) {
		if state.NodeChanged(change.Old, change.New) || change.Old.Session != change.New.Session {
			wake("", 0)
		}
	}
}

func (t Timeouts) reconcile(tx *state.Tx, _ string) (wake time.Time) {
	waitUntil := func(at time.Time) bool { return engine.WaitUntil(tx, at, &wake) }
	silent, outage := survey(tx)
	for _, n := range silent {
		if !n.Lost() && waitUntil(n.Session.SilentSince.Add(t.Lost)) {
			markLost(tx, n)
		}
		if outage.MajorityUnreachable {
			continue
		}
		since := n.Session.SilentSince
		if outage.Since.After(since) {
			since = outage.Since
		}
		if !n.Unbalanced && waitUntil(since.Add(t.Lost)) {
			tx.UpdateNode(n.Name, func(r *record.Node) { r.Unbalanced, r.HungUp = true, n.Session.HungUp })
		}
		if !n.Abandoned() && waitUntil(since.Add(max(t.Abandoned, t.Lost))) {
			tx.UpdateSession(n.Name, func(s *state.Session) { s.Liveness = state.Abandoned })
		}
	}
	return wake
}

// survey lists the nodes that are not connected, and notes whether they are most.
func survey(tx *state.Tx) (silent []*state.Node, _ state.Outage) {
	counted, missing := 0, 0 // those that were given up on earlier have not gone silent together with these
	for _, n := range state.Nodes.All(tx) {
		if !n.Connected() {
			silent = append(silent, n)
		}
		if n.Host != nil && !n.Unbalanced {
			counted++
			if !n.Connected() {
				missing++
			}
		}
	}
	if most := 2*missing > counted; most != tx.MajorityUnreachable() {
		state.Outages.Put(tx, "", state.Outage{MajorityUnreachable: most, Since: tx.Now})
	}
	return silent, state.Outages.Get(tx, "")
}

// markLost also adds an event for each of the node's live pods, once.
func markLost(tx *state.Tx, n *state.Node) {
	tx.UpdateSession(n.Name, func(s *state.Session) { s.Liveness = state.Lost })
	for _, u := range tx.UnitsOn(n.Name) {
		if u.Pod.Live() && !u.Pod.Lost {
			tx.UpdateUnit(u, func(u *record.Unit) { u.Pod.Lost = true })
			tx.Emit(u, unit.EventLost, unit.EventData{Node: n.Name}, tx.Now)
		}
	}
}
