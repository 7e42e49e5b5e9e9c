package allocate

import (
	"slices"
	"time"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// endedUnknown stands for the reason of an allocation's end in a join's receipt, which is written before that end.
const endedUnknown = "unknown"

// join offers a unit's node a further caller of its allocation. The join is stored with its receipt and its event, as a claim is,
// so only a join that fails needs another commit. Any number may be on their way to one unit.
func join(tx *state.Tx, u *state.Unit, r *state.AllocationRequest) {
	offer := record.Join{Key: r.Key, Digest: r.Digest, Joiner: link.Joiner{
		Number: tx.Next(u.LastJoin), Generation: u.Allocation.Generation, CallerID: tx.NewID(), At: tx.Now.UTC(),
		Take: r.Take, TTLSeconds: r.TTLSeconds, UserData: r.UserData,
	}}
	answered := u.Report.Lifecycle.JoinsAnswered
	tx.UpdateUnit(u, func(u *record.Unit) {
		a := u.Allocation
		u.LastJoin, a.Joined = offer.Number, true
		a.Joins = append(slices.DeleteFunc(slices.Clone(a.Joins), func(j record.Join) bool { return j.Number <= answered }), offer)
	})
	pending := state.PendingJoin{Number: offer.Number, Deadline: tx.Now.Add(AnswerTimeout), Requests: []*state.AllocationRequest{r}}
	tx.UpdateProgress(u, func(p *state.Progress) { p.Joins = append(slices.Clip(p.Joins), pending) })
	emitJoin(tx, u, offer, "")
}

// emitJoin logs a join, or with a reason its cancelling, after which its key is as good as unused.
func emitJoin(tx *state.Tx, u *state.Unit, join record.Join, reason string) {
	eventType := unit.EventJoined
	data := unit.EventData{AllocationID: u.Allocation.ID, Generation: join.Generation, CallerID: join.CallerID, Take: join.Take}
	if reason != "" {
		eventType, data.Take, data.Reason = unit.EventJoinCancelled, nil, reason
	}
	var receipt *record.Receipt
	if join.Key != "" {
		receipt = new(u.JoinReceipt(join))
		receipt.Ended = reason
	}
	tx.EmitWithReceipt(u, eventType, data, tx.Now, receipt)
}

// findJoin gives the place of a join in the unit's record, or -1 if it is not there or is cancelled.
func findJoin(u *state.Unit, number int) int {
	return slices.IndexFunc(u.Allocation.Joins, func(j record.Join) bool { return j.Number == number && len(j.Take) > 0 })
}

func findPending(u *state.Unit, number int) int {
	return slices.IndexFunc(u.Progress.Joins, func(p state.PendingJoin) bool { return p.Number == number })
}

// cancelJoin gives a join up, and has the requests that waited for it try again. The join stays in the assignment without
// its take, so that the node answers its number whether or not it has seen it before.
func cancelJoin(tx *state.Tx, u *state.Unit, number int, reason string) {
	if i := findJoin(u, number); i >= 0 {
		emitJoin(tx, u, u.Allocation.Joins[i], reason)
		tx.UpdateUnit(u, func(u *record.Unit) {
			joins := slices.Clone(u.Allocation.Joins)
			joins[i].Take, joins[i].UserData = nil, nil
			u.Allocation.Joins = joins
		})
	}
	if i := findPending(u, number); i >= 0 {
		requests := u.Progress.Joins[i].Requests
		tx.UpdateProgress(u, func(p *state.Progress) { p.Joins = slices.Delete(slices.Clone(p.Joins), i, i+1) })
		requeue(tx, u, requests, reason)
	}
}

// observeJoins takes a node's answers to the unit's joins.
func observeJoins(tx *state.Tx, u *state.Unit, lifecycle link.LifecycleStatus) {
	if u.Allocation == nil || !u.Allocation.Joined {
		return
	}
	for _, number := range lifecycle.JoinsRefused {
		cancelJoin(tx, u, number, ReasonRefused)
	}
	pending, silent := u.Progress.Joins, u.Progress.Silent && lifecycle.JoinsAnswered < u.LastJoin
	accepted := func(p state.PendingJoin) bool { return p.Number <= lifecycle.JoinsAnswered }
	if silent == u.Progress.Silent && !slices.ContainsFunc(pending, accepted) {
		return
	}
	tx.UpdateProgress(u, func(p *state.Progress) {
		p.Joins, p.Silent = slices.DeleteFunc(slices.Clone(pending), accepted), silent
	})
	for _, p := range pending {
		if accepted(p) {
			for _, r := range p.Requests {
				grant(tx, r, u, u.JoinReceipt(u.Allocation.Joins[findJoin(u, p.Number)]))
			}
		}
	}
}

// expireJoins cancels the joins that nodes have not answered in time, and gives the next deadline.
// Unlike an unanswered claim, that does not cost the pod: it has other callers.
func expireJoins(tx *state.Tx, workloadKey string) (wake time.Time) {
	for _, u := range tx.UnitsAwaitingAnswers(workloadKey) {
		for _, p := range u.Progress.Joins {
			if !p.Inherited && engine.WaitUntil(tx, p.Deadline, &wake) {
				cancelJoin(tx, u, p.Number, ReasonUnanswered)
				tx.UpdateProgress(u, func(p *state.Progress) { p.Silent = true })
			}
		}
	}
	return wake
}

// endJoins has the callers who still wait to join an allocation that is ending try again.
func endJoins(tx *state.Tx, u *state.Unit, reason string) {
	if reason != ReasonUnanswered {
		reason = ReasonRefused
	}
	for _, p := range u.Progress.Joins {
		if p.Inherited {
			requeue(tx, u, p.Requests, ReasonRefused) // its receipt stays, and tells them that the allocation has ended
		} else {
			cancelJoin(tx, u, p.Number, reason)
		}
	}
}

// repeatJoin answers a request whose key has joined an allocation before.
func repeatJoin(tx *state.Tx, w *state.Workload, r *state.AllocationRequest, receipt record.Receipt) {
	var u *state.Unit
	if w != nil {
		u = tx.FindUnit(w, receipt.UnitKey)
	}
	switch {
	case u == nil || u.Allocation == nil || u.Allocation.ID != receipt.ID:
		receipt.Ended = endedUnknown
		grant(tx, r, nil, receipt)
	case findJoin(u, receipt.Join) >= 0 && receipt.Join > u.Report.Lifecycle.JoinsAnswered:
		joins, i := slices.Clone(u.Progress.Joins), findPending(u, receipt.Join)
		if i < 0 {
			joins, i = append(joins, state.PendingJoin{Number: receipt.Join, Inherited: true}), len(joins)
		}
		joins[i].Requests = append(slices.Clip(joins[i].Requests), r)
		tx.UpdateProgress(u, func(p *state.Progress) { p.Joins = joins })
	case !u.Progress.ClaimConfirmed: // control has just started, and lacks the unit's address
		refuse(tx, r, reconnecting(u.Pod.Node, w))
	default:
		grant(tx, r, u, receipt)
	}
}

// replaceJoining changes a request that waits for the answer to a join, and reports whether it found it.
// If change gives nil, the caller has gone, and a join that has no key is cancelled.
func replaceJoining(tx *state.Tx, workloadKey string, id int64, change func(*state.AllocationRequest) *state.AllocationRequest) bool {
	for _, u := range tx.UnitsAwaitingAnswers(workloadKey) {
		for i, pending := range u.Progress.Joins {
			at := slices.IndexFunc(pending.Requests, func(r *state.AllocationRequest) bool { return r.ID == id })
			if at < 0 {
				continue
			}
			joins, r := slices.Clone(u.Progress.Joins), pending.Requests[at]
			joins[i].Requests = slices.Delete(slices.Clone(pending.Requests), at, at+1)
			next := change(r)
			if next != nil {
				joins[i].Requests = append(joins[i].Requests, next)
			}
			tx.UpdateProgress(u, func(p *state.Progress) { p.Joins = joins })
			if next == nil && r.Key == "" {
				cancelJoin(tx, u, pending.Number, ReasonAbandoned)
			}
			return true
		}
	}
	return false
}
