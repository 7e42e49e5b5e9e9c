package state

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// Unit is a stable slot of a workload. It has one pod at most.
type Unit struct {
	ID         string    `json:"id"`
	WorkloadID string    `json:"workload_id"`
	Key        string    `json:"key"`
	Order      int       `json:"order"`
	CreatedAt  time.Time `json:"created_at"`
	// Home is the only node that the unit may run on, if it has one.
	Home string `json:"home,omitzero"`
	// Retiring means that the unit goes when its pod has ended.
	Retiring bool   `json:"retiring,omitzero"`
	Pod      *Pod   `json:"pod,omitzero"`
	Run      *Run   `json:"run,omitzero"`
	Leased   Leased `json:"leased,omitzero"`
	// Keyed means that a caller chose its key, so it counts toward neither replicas nor a pool.
	Keyed bool `json:"keyed,omitzero"`
	// Stopped is why the unit is to have no pod, or empty.
	Stopped string `json:"stopped,omitzero"`
	// Labels and UserData are replaced, never changed, so answers may share them.
	Labels   map[string]string `json:"labels,omitempty"`
	UserData jsontext.Value    `json:"user_data,omitzero"`
	// Generation counts its allocations.
	Generation int         `json:"generation,omitzero"`
	Allocation *Allocation `json:"allocation,omitzero"`
	// Fallback is the revision of its first pod, where a pool refills from an earlier one.
	Fallback int `json:"fallback,omitzero"`

	Workload *Workload `json:"-"`
	// Unplaced says why no node took the unit when it was last tried.
	Unplaced *Refusal `json:"-"`
	// Losses counts the pods that ended unasked since one was last ready.
	Losses int `json:"-"`
	// Resuming is an earlier revision for its next pod. It is set only while that pod is placed.
	Resuming int `json:"-"`

	places map[shelf]*list.Element
}

// Refusal is why no node takes a pod.
type Refusal struct {
	Reason string
	// Passing means that room is on its way: a pod is stopping, or a node is reconnecting.
	Passing bool
	// Hopeless means that the pod would fit on no node even if all were empty.
	Hopeless bool
}

// Run is the record of a job's or cron job's unit.
type Run struct {
	Trigger     string    `json:"trigger"`
	Revision    int       `json:"revision"`
	ScheduledAt time.Time `json:"scheduled_at,omitzero"`
	Attempts    int       `json:"attempts"`
	FinishedAt  time.Time `json:"finished_at,omitzero"`
	// Failure says why the run failed, or is being cut short.
	Failure string `json:"failure,omitzero"`
}

// Finished reports whether no more attempts will follow.
func (r *Run) Finished() bool { return !r.FinishedAt.IsZero() }

// Pod is one incarnation of a unit.
type Pod struct {
	ID       string `json:"id"`
	Node     string `json:"node"`
	Revision int    `json:"revision"`
	// Restarts is the workload's count when the pod was made.
	Restarts  int    `json:"restarts,omitzero"`
	MemoryMiB int    `json:"memory_mib"`
	Stop      string `json:"stop,omitzero"`
	// DrainSeconds, if set, is shorter than the workload's setting.
	DrainSeconds *int `json:"drain_seconds,omitzero"`
	// IdleSeconds, Wakes and Noted are as link.Orders describes them.
	IdleSeconds int `json:"idle_seconds,omitzero"`
	Wakes       int `json:"wakes,omitzero"`
	Noted       int `json:"noted,omitzero"`
	// Busy is stored, so that a restarted control protects the pod before its node has reported.
	Busy bool `json:"busy,omitzero"`
	// Lost means that the log says so.
	Lost bool `json:"lost,omitzero"`
	// Resumed marks a pod of an earlier revision that follows one that had been serving.
	Resumed bool `json:"resumed,omitzero"`
	// Leases are the ports of its node that lead to it, by the names of its listens.
	Leases  map[string]uint16 `json:"leases,omitempty"`
	Serving Serving           `json:"serving,omitzero"`
	// End is the agent's last word.
	End     *link.PodStatus `json:"end,omitzero"`
	EndedAt time.Time       `json:"ended_at,omitzero"`

	// Status is the latest report. It is zero until there is one.
	Status       link.PodStatus `json:"-"`
	WasReady     bool           `json:"-"`
	UnreadySince time.Time      `json:"-"`
	Refusals     []link.Refusal `json:"-"`
}

// Live reports whether there is a pod that holds room on its node.
func (p *Pod) Live() bool { return p != nil && p.End == nil }

// Wanted reports whether there is a live pod that has not been told to stop.
func (p *Pod) Wanted() bool { return p.Live() && p.Stop == "" }

// Revision is the one that the unit's pod runs, or will run.
func (u *Unit) Revision() int {
	switch {
	case u.Run != nil:
		return u.Run.Revision
	case u.Pod != nil:
		return u.Pod.Revision
	case u.Resuming != 0:
		return u.Resuming
	}
	return cmp.Or(u.Fallback, u.Workload.Revision)
}

// DrainSeconds is how long a stop waits for the unit's pod while it is protected.
func (u *Unit) DrainSeconds() int {
	return *cmp.Or(u.Pod.DrainSeconds, u.Workload.Settings.DrainTimeoutSeconds)
}

// Content is what the unit's pod runs, or will run.
func (u *Unit) Content() *Content { return u.Workload.Contents[u.Revision()] }

// Outdated reports whether a revision or a restart has come since the unit's pod was made.
func (u *Unit) Outdated() bool {
	return u.Pod != nil && u.Stopped == "" && (u.Pod.Revision != u.Workload.Revision || u.Pod.Restarts != u.Workload.Restarts)
}

// AddUnit stores a new unit, as yet without a pod.
func (s *State) AddUnit(w *Workload, u *Unit, at Moment) {
	u.ID, u.CreatedAt, u.Workload, u.WorkloadID = cmp.Or(u.ID, at.NewID()), at.Now, w, w.ID
	if len(w.Units) > 0 {
		u.Order = w.Units[len(w.Units)-1].Order + 1
	}
	w.add(u)
	s.SaveUnit(u)
	s.Emit(u, unit.EventCreated, unit.EventData{Keyed: new(u.Keyed), Labels: u.Labels}, at.Now)
}

// SaveUnit stores a unit's changed fields, and tells its pod's node.
func (s *State) SaveUnit(u *Unit) {
	s.StoreUnit(u)
	s.TellNode(u)
}

// StoreUnit stores changes that the unit's node need not hear of.
func (s *State) StoreUnit(u *Unit) {
	s.put(kindUnit, u.ID, u)
	s.Shelve(u)
}

// TellNode sends the unit's assignment again.
func (s *State) TellNode(u *Unit) {
	if u.Pod != nil {
		s.changes.Pods[u.Pod.Node] = append(s.changes.Pods[u.Pod.Node], u.Pod.ID)
	}
}

// RemoveUnits forgets the units that match and have no live pod.
func (s *State) RemoveUnits(w *Workload, match func(*Unit) bool) {
	w.Units = slices.DeleteFunc(w.Units, func(u *Unit) bool {
		if u.Pod.Live() || !match(u) {
			return false
		}
		s.Withdraw(u)
		s.remove(kindUnit, u.ID)
		delete(w.byKey, u.Key)
		w.Roster++
		s.Emit(u, unit.EventDeleted, unit.EventData{}, s.Now)
		return true
	})
}

// Assign gives a unit its pod.
func (s *State) Assign(u *Unit, pod *Pod, now time.Time) {
	u.Pod, u.Unplaced, pod.UnreadySince, u.Fallback = pod, nil, now, 0
	if pod.End != nil {
		pod.Status = *pod.End
	} else {
		u.Workload.Stock.Nodes[pod.Node]++
	}
	s.Nodes[pod.Node].Units[pod.ID] = u
	s.account(pod, +1)
	s.SaveUnit(u)
}

// StopPod tells a unit's pod to stop, if it has one that is still wanted.
func (s *State) StopPod(u *Unit, reason string) {
	if pod := u.Pod; pod.Wanted() {
		s.account(pod, -1)
		pod.Stop = reason
		s.account(pod, +1)
		s.SaveUnit(u)
	}
}

// EndPod records how a live pod ended, and frees its room.
func (s *State) EndPod(u *Unit, end link.PodStatus, now time.Time) {
	s.account(u.Pod, -1)
	u.Pod.End, u.Pod.Status, u.Pod.EndedAt = &end, end, now
	nodes := u.Workload.Stock.Nodes
	nodes[u.Pod.Node]--
	if nodes[u.Pod.Node] == 0 {
		delete(nodes, u.Pod.Node)
	}
	s.SaveUnit(u)
	s.Emit(u, unit.EventStopped, unit.EventData{Reason: cmp.Or(u.Pod.Stop, end.Life.Draining, "node_gone")}, now)
	s.roomChanged()
	if s.Nodes[u.Pod.Node].Draining {
		maps.Copy(s.dirty, s.daemons) // they leave last
	}
}

// Withdraw takes an ended pod from its unit, and its logs from its node.
func (s *State) Withdraw(u *Unit) {
	if u.Pod != nil {
		s.SaveUnit(u)
		delete(s.Nodes[u.Pod.Node].Units, u.Pod.ID)
		u.Pod = nil
	}
}

func (s *State) account(pod *Pod, sign int) {
	if !pod.Live() {
		return
	}
	node, load := s.Nodes[pod.Node], Usage{Pods: sign, MemoryMiB: sign * pod.MemoryMiB, Ports: sign * len(pod.Leases)}
	for _, port := range pod.Leases {
		node.leased[port] = true
		if sign < 0 {
			delete(node.leased, port)
		}
	}
	node.Reserved = node.Reserved.Plus(load)
	if pod.Stop != "" {
		node.Leaving = node.Leaving.Plus(load)
	}
}
