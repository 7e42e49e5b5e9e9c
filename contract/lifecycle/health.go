package lifecycle

import (
	"cmp"
	"time"

	"github.com/zero/zero/schemas/unit"
)

// HealthState follows the health signals of one run. The zero value starts the checks afresh.
type HealthState struct {
	NextCheck Instant `json:"next_check,omitzero"`
	// Signalled is whether a signal has come since the last check.
	Signalled bool `json:"signalled,omitzero"`
	// Misses counts the checks in a row that found none.
	Misses int `json:"misses,omitzero"`
}

// Check makes a check if one is due, and gives the time until the next.
// It counts checks and not seconds, so an agent that has been stalled blames the pod for one period at most.
func (h *HealthState) Check(check unit.HealthCheck, now Now) (wait time.Duration, failed bool) {
	switch {
	case h.NextCheck == 0:
		h.NextCheck = now.after(check.StartSeconds + check.PeriodSeconds)
	case now.Instant < h.NextCheck:
	case h.Signalled:
		*h = HealthState{NextCheck: now.after(check.PeriodSeconds)}
	default:
		*h = HealthState{NextCheck: now.after(check.PeriodSeconds), Misses: h.Misses + 1}
	}
	return h.NextCheck.sub(now.Instant), h.Misses >= check.FailureThreshold
}

// HealthFailed ends the allocation of a pod that is to be replaced. The files go on showing it, for the sidecars.
func (l *Lifecycle) HealthFailed(at time.Time) {
	l.Outlived = cmp.Or(l.Allocation, l.Outlived)
	l.release(unit.ReasonUnhealthy, at)
}
