package state

import (
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/schemas/link"
)

// Neither table is stored, so a report of load costs no commit.
var (
	// NodeDemands are by node.
	NodeDemands = db.NewTable[*NodeDemand]()
	// Scalings are by the key of each workload that has autoscale or wake_on_connect.
	Scalings = db.NewTable[*Scaling]()
)

// NodeDemand is what a node has last reported in a session.
type NodeDemand struct {
	link.Demands
	Session int64
}

// Scaling is where the autoscaler stands with a workload.
type Scaling struct {
	WorkloadID string
	Timers     ScalingTimers
	// Reason explains its number of units.
	Reason string
	// Failing means that none of its replicas will be ready as things are. FailingUnits lists, for wake_on_connect, the units that are so.
	Failing      bool
	FailingUnits []string
}

// ScalingTimers are the waits before a service loses units. A restart of control loses them, which only makes them longer.
type ScalingTimers struct {
	// SurplusSince is when the load came to need fewer units, and SurplusPeak the most that it has needed since.
	SurplusSince time.Time
	SurplusPeak  int
	// IdleSince is when its last request or connection ended, and ClosingSince when its units left the balancers in order to sleep.
	IdleSince, ClosingSince time.Time
}

// ScalingOf is zero for a workload that has none.
func (v View) ScalingOf(w *Workload) Scaling {
	if scaling := Scalings.Get(v, w.Key); scaling != nil && scaling.WorkloadID == w.ID {
		return *scaling
	}
	return Scaling{}
}

// DemandsOf is what a connected node has reported in its present session, or nil.
func (v View) DemandsOf(n *Node) *link.Demands {
	if reported := NodeDemands.Get(v, n.Name); reported != nil && n.Connected() && reported.Session == n.Session.ID {
		return &reported.Demands
	}
	return nil
}
