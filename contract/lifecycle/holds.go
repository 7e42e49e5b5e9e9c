package lifecycle

import (
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// A pod can hold itself back from callers in two ways besides busy: it asks for an allocation, or it reserves itself for a time.

func (l *Lifecycle) checkNotStopping() error {
	if l.StopCommitted {
		return api.Errorf(api.Conflict, "the pod is stopping (%s), so take no new work", l.State.Reason)
	}
	return nil
}

// allocate asks control for an allocation, since only control can number one. The pod is protected from now on.
func (l *Lifecycle) allocate(now Now) error {
	if err := l.checkNotStopping(); err != nil {
		return err
	}
	if l.Allocation == nil && !l.Allocating {
		if l.EventLog.untilToken(now.Wall) > 0 {
			return api.Errorf(api.RateLimited, "the pod's signals have made too many events; send this again in a second")
		}
		l.EventLog.spendToken(now.Wall)
		l.Allocating = true
	}
	l.Expires = 0
	l.endReservation()
	return nil
}

// accept takes a claim, if the pod can have it.
func (l *Lifecycle) accept(claim *link.Claim, ready bool, now Now) {
	first := unit.Caller{ID: claim.ID, At: claim.AllocatedAt, Take: claim.Take, UserData: claim.UserData}
	switch {
	case claim.Self && l.Allocating:
		l.Allocating = false
	case !claim.Self && ready && l.AcceptsTraffic() && !l.Protected() && l.admit(first):
		l.EventLog.FullAt = time.Time{}
	default:
		return
	}
	l.Allocation, l.Taken = claim, claim.Generation
	if claim.TTLSeconds > 0 {
		l.Expires = now.after(claim.TTLSeconds)
	}
}

// reserve ends an allocation and makes the pod busy in one step, so that no caller and no stop comes between.
func (l *Lifecycle) reserve(request unit.SignalRequest, now Now) error {
	if err := l.checkNotStopping(); err != nil {
		return err
	}
	if l.Allocation != nil && l.Allocation.Generation != request.Generation {
		return api.Errorf(api.Conflict, "the unit is allocated; to end that, name the generation in allocation.json")
	}
	l.keepCounts()
	l.release(unit.ReasonRelease, now.Wall)
	l.Activity, l.Allocating, l.Reservation = unit.Busy, false, &Reservation{}
	if request.Seconds > 0 {
		l.Reservation.Until = now.after(request.Seconds)
	}
	return nil
}

// Reservation is a busy that allocate ends. It also ends at Until, unless that is 0.
type Reservation struct {
	Until Instant `json:"until,omitzero"`
}

func (l *Lifecycle) endReservation() {
	if l.Reservation != nil {
		l.Activity, l.Reservation = "", nil
	}
}

// keepCounts forgets the allocation's callers, so that its release leaves the counters and lists as they are.
func (l *Lifecycle) keepCounts() { l.Callers, l.TakenFrom = nil, nil }
