package problems

import (
	"slices"
	"time"

	"github.com/zero/zero/control/alerts"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// DefaultAlertDelay is how long a problem lasts before an alert tells of it.
const DefaultAlertDelay = 15 * time.Second

// The other waits, as multiples of that delay.
const (
	// A problem that comes back within the hold is the same one, so its end is told only after that.
	firstHold, longestHold = 2, 120
	// memory is how long after its end a problem's return counts as flapping.
	memory = 240
)

// toldAtOnce are the problems that tell of something that has happened, and so get their alerts however soon they end.
var toldAtOnce = []api.ProblemCode{api.ProblemRunFailed, api.ProblemRunMissed, api.ProblemOutOfMemory}

// row is a problem, which is remembered for a while after it ends.
type row struct {
	api.Problem
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Announced lasts from the alert of its start to that of its end, whether or not there is a receiver.
	Announced bool `json:"announced,omitzero"`
	// Starts counts the alerts of its start.
	Starts int `json:"starts,omitzero"`
}

func (r *row) active() bool { return r.EndedAt.IsZero() }

// conclude brings the thing's rows up to date with what was found.
func (in *inspection) conclude() {
	for _, stored := range rows.List(in, in.prefix) {
		if !in.reported(stored.Code) && !slices.Contains(in.kept, stored.Code) {
			in.trackAbsent(*stored)
		}
	}
	for _, problem := range in.found {
		in.trackPresent(problem)
	}
}

func (in *inspection) trackPresent(problem api.Problem) {
	r := row{Problem: problem}
	r.Since = in.Now.UTC()
	if stored := rows.Get(in, in.prefix+string(r.Code)); stored != nil {
		r.Announced, r.Starts = stored.Announced, stored.Starts
		if stored.active() || stored.Announced || in.Now.Sub(stored.EndedAt) < firstHold*in.delay {
			r.Since = stored.Since
		}
	}
	// An alert that says that alerts fail could arrive only once they no longer do.
	if !r.Announced && r.Code != api.ProblemAlertsFailing && (slices.Contains(toldAtOnce, r.Code) || in.waitOut(r.Since, in.delay)) {
		r.Announced, r.Starts = true, r.Starts+1
		alerts.Announce(in.Tx, api.AlertStarted, r.Problem)
	}
	in.store(r)
}

func (in *inspection) trackAbsent(r row) {
	if r.active() {
		r.EndedAt = in.Now.UTC()
	}
	// Each time that it starts again, the hold is four times as long.
	hold := loop.Backoff{First: firstHold * in.delay, Max: longestHold * in.delay}.After(max(1, 2*r.Starts-1))
	if r.Announced && in.waitOut(r.EndedAt, hold) {
		r.Announced = false
		alerts.Announce(in.Tx, api.AlertEnded, r.Problem)
	}
	remember := hold
	if r.Starts > 0 {
		remember = memory * in.delay
	}
	if !r.Announced && in.waitOut(r.EndedAt, remember) {
		rows.Delete(in, in.prefix+string(r.Code))
		return
	}
	in.store(r)
}

func (in *inspection) waitOut(since time.Time, wait time.Duration) (over bool) {
	return engine.WaitOut(in.Tx, since, wait, &in.wake)
}

// store writes a row only if it differs, so that a problem that merely lasts costs no commit.
func (in *inspection) store(r row) {
	key := in.prefix + string(r.Code)
	if stored := rows.Get(in, key); stored == nil || *stored != r {
		rows.Put(in, key, &r)
	}
}
