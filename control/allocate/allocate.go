// Package allocate gives units to callers. It changes a state and does nothing else.
//
// A claim is stored with its key and its event. The caller is answered only when the unit's
// node has confirmed it; a claim that is refused or goes unanswered is ended, and the ask tries again.
package allocate

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// AnswerTimeout is how long a node has to answer a claim.
const AnswerTimeout = 3 * time.Second

// maxWaiting bounds a workload's queue.
const maxWaiting = 4096

// Reasons for the end of an allocation that only control gives.
const (
	ReasonAPI        = "api"
	ReasonRefused    = "refused"
	ReasonUnanswered = "unanswered"
	ReasonRestore    = "restore"
)

// Ask takes a new ask, behind those that wait already.
func Ask(s *state.State, w *state.Workload, ask *state.Ask, at state.Moment) {
	Serve(s, w, at)
	switch {
	case try(s, w, ask, at):
	case ask.Patient && w.Stock.Queue.Len() < maxWaiting:
		ask.Place = w.Stock.Queue.PushBack(ask)
	default:
		ask.Refuse(s, shortage(s, w, ask))
	}
}

// Serve gives the units that have become eligible to those who wait, oldest first.
func Serve(s *state.State, w *state.Workload, at state.Moment) {
	stock := &w.Stock
	if !stock.Fresh && !w.Deleting {
		return
	}
	for place := stock.Queue.Front(); place != nil && (!stock.Empty() || w.Deleting); {
		ask := place.Value.(*state.Ask)
		place = place.Next()
		if try(s, w, ask, at) {
			Leave(w, ask)
		}
	}
	// One that repeats a key needs no unit of its own, so it waits behind nobody.
	for place := stock.Queue.Front(); place != nil; {
		ask := place.Value.(*state.Ask)
		place = place.Next()
		if stock.Holders[ask.Key] != nil && try(s, w, ask, at) {
			Leave(w, ask)
		}
	}
	stock.Fresh = false
}

// Leave ends an ask's waiting, and reports whether it was in the queue. One whose claim is under way is still answered.
func Leave(w *state.Workload, ask *state.Ask) (left bool) {
	left = ask.Place != nil
	if left {
		w.Stock.Queue.Remove(ask.Place)
	}
	ask.Place = nil
	return left
}

// try reports whether the ask is over, or waits only for a node's confirmation.
func try(s *state.State, w *state.Workload, ask *state.Ask, at state.Moment) bool {
	if ask.Gone() || ask.Key != "" && repeat(s, w, ask) {
		return true
	}
	if err := w.CheckAlive(); err != nil {
		ask.Refuse(s, err)
		return true
	}
	if w.Kind != spec.Service {
		ask.Refuse(s, api.Errorf(api.Invalid, "%s is a %s, and only a service's units are allocated", w.Name, w.Kind))
		return true
	}
	u := w.Choose(ask)
	if u != nil {
		claim(s, u, ask, at)
	}
	return u != nil
}

// repeat answers an ask whose key has been used before.
func repeat(s *state.State, w *state.Workload, ask *state.Ask) bool {
	u, receipt := w.Stock.Holders[ask.Key], s.Log(w.Namespace, w.Name).Receipts[ask.Key]
	if u != nil {
		receipt = new(u.Receipt())
	}
	switch {
	case receipt == nil:
		return false
	case receipt.Digest != ask.Digest:
		ask.Refuse(s, api.Errorf(api.Conflict, "this %s came with another request before; give each new request a key of its own",
			api.IdempotencyHeader))
	case u != nil && !u.Allocation.Confirmed:
		u.Allocation.Asks = append(slices.DeleteFunc(u.Allocation.Asks, func(earlier *state.Ask) bool { return earlier.Gone() }), ask)
	default:
		ask.Grant(s, u, *receipt)
	}
	return true
}

func claim(s *state.State, u *state.Unit, ask *state.Ask, at state.Moment) {
	u.Generation = s.Next(u.Generation)
	claim := link.Claim{
		Allocation: unit.Allocation{ID: at.NewID(), AllocatedAt: at.Now.UTC(), Generation: u.Generation},
		TTLSeconds: ask.TTLSeconds, Labels: u.Labels, UserData: u.UserData,
	}
	if len(ask.Labels) > 0 {
		claim.Labels = maps.Clone(ask.Labels)
		for name, value := range u.Labels {
			if _, covered := claim.Labels[name]; !covered {
				claim.Labels[name] = value
			}
		}
	}
	if ask.UserData != nil {
		claim.UserData = ask.UserData
	}
	u.Allocation = &state.Allocation{Claim: claim, Key: ask.Key, Digest: ask.Digest, Asks: []*state.Ask{ask},
		AnswerBy: at.Now.Add(AnswerTimeout)}
	if ask.Key != "" {
		u.Workload.Stock.Holders[ask.Key] = u
	}
	s.SaveUnit(u)
	s.Emit(u, unit.EventAllocated, unit.EventData{AllocationID: claim.ID, Generation: claim.Generation, Labels: claim.Labels}, at.Now)
	s.TouchSoon(u.Workload)
}

// Observe takes a node's answer to the unit's claim, if its report has one.
func Observe(s *state.State, u *state.Unit, life link.Life, now time.Time) {
	switch a := u.Allocation; {
	case a == nil || a.Confirmed:
	case life.Taken == a.Generation:
		a.Confirmed = true
		for _, ask := range a.Asks {
			ask.Grant(s, u, u.Receipt())
		}
		a.Asks = nil
	case life.Answered == a.Generation:
		End(s, u, ReasonRefused, now)
	}
}

// Restore makes a unit's allocation the one that its pod holds, which an old store may not know. Its Idempotency-Key is lost.
func Restore(s *state.State, u *state.Unit, life link.Life, now time.Time) {
	held := life.Claim
	if a := u.Allocation; a != nil && life.Answered >= a.Generation && (held == nil || held.ID != a.ID) {
		End(s, u, ReasonRestore, now)
	}
	u.Generation = max(u.Generation, life.Answered)
	if held != nil && u.Allocation == nil {
		u.Allocation = &state.Allocation{Claim: *held}
		s.Emit(u, unit.EventAllocated, unit.EventData{AllocationID: held.ID, Generation: held.Generation, Labels: held.Labels}, now)
	}
	s.StoreUnit(u)
}

// End ends a unit's allocation, if it has one. Asks that were still waiting for it try again.
func End(s *state.State, u *state.Unit, reason string, now time.Time) {
	a, w := u.Allocation, u.Workload
	if a == nil {
		return
	}
	receipt := u.Receipt()
	receipt.Ended, u.Allocation = reason, nil
	delete(w.Stock.Holders, a.Key)
	s.StoreUnit(u)
	s.Emit(u, unit.EventReleased, unit.EventData{AllocationID: a.ID, Generation: a.Generation, Reason: reason}, now)
	if mayBeGiven := a.Confirmed || a.AnswerBy.IsZero() && reason != ReasonRefused; mayBeGiven && a.Key != "" {
		s.Remember(w, receipt)
	}
	for _, ask := range a.Asks {
		if reason == ReasonUnanswered {
			ask.Avoid = append(ask.Avoid, u.Pod.Node)
		}
		w.Stock.Again = append(w.Stock.Again, ask)
	}
	s.TouchSoon(w)
}

// Settle does what follows from a batch's changes to a workload. Asks whose claims have failed go first.
func Settle(s *state.State, w *state.Workload, at state.Moment) {
	for _, ask := range w.Stock.Again {
		switch {
		case try(s, w, ask, at):
		case ask.Patient:
			ask.Place = w.Stock.Queue.PushFront(ask)
		default:
			ask.Refuse(s, shortage(s, w, ask))
		}
	}
	w.Stock.Again = nil
	Serve(s, w, at)
}

// shortage says why no unit suits an ask. A pool that cannot be seen is not an empty one.
func shortage(s *state.State, w *state.Workload, ask *state.Ask) error {
	if s.Cluster.Restore.Held {
		return api.Errorf(api.Unavailable, "%s", state.HeldReason)
	}
	if len(ask.Avoid) > 0 {
		return api.Errorf(api.Unavailable, "the node %s did not answer, and no other has a free unit of %s; try again",
			ask.Avoid[0], w.Name)
	}
	for name := range w.Stock.Nodes {
		if node := s.Nodes[name]; node != nil && !node.Connected && !node.Lost {
			return api.Errorf(api.Unavailable, "the node %s, which has units of %s, is reconnecting; try again", name, w.Name)
		}
	}
	why, advice := "all are allocated, busy, stopped or not ready", "raise settings.replicas"
	switch pool := w.Settings.Pool; {
	case !w.Stock.Empty():
		why, advice = "none of the free ones matches the selector", "change the selector"
	case pool != nil && len(w.Units) >= pool.Max:
		why, advice = fmt.Sprintf("%s, and the pool is at its max of %d", why, pool.Max), "raise settings.pool.max"
	case pool != nil:
		why, advice = why+", and the pool is refilling", "raise settings.pool.ready"
	}
	if ask.Patient {
		why += fmt.Sprintf(", and %d callers wait already", maxWaiting)
	}
	return api.Errorf(api.Exhausted, "%s has no unit to allocate: %s; try again, set wait_seconds, or %s", w.Name, why, advice)
}
