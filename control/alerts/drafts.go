package alerts

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

const (
	// maxListed keeps an alert within what receivers commonly take.
	maxListed = 100
	// maxWaiting bounds the outbox of a receiver that stays down. The oldest alerts go first.
	maxWaiting = 1000
)

var (
	// drafts are by code and type.
	drafts = state.Define[draft]("alert_draft")
	// outbox is by a number that rises from each alert to the next.
	outbox = state.Define[api.Alert]("alert")
)

// draft gathers the problems of one code that start, or end, together.
type draft struct {
	Type     api.AlertType `json:"type"`
	Problems []api.Problem `json:"problems,omitempty"`
	Omitted  int           `json:"omitted,omitzero"`
	// OpenedAt is when its first problem came, and LastQueued when the last draft of its code and type became an alert.
	OpenedAt   time.Time `json:"opened_at,omitzero"`
	LastQueued time.Time `json:"last_queued,omitzero"`
}

func draftKey(code api.ProblemCode, alertType api.AlertType) string {
	return string(code) + "/" + string(alertType)
}

// mayHave reports whether a problem is in the draft, or could be among those that it only counts.
func (d *draft) mayHave(problem api.Problem) bool {
	return d != nil && (d.Omitted > 0 || slices.ContainsFunc(d.Problems, func(other api.Problem) bool {
		return other.Namespace == problem.Namespace && other.Name == problem.Name
	}))
}

// Announce has the receiver, if there is one, told that a problem has started or ended.
func Announce(tx *state.Tx, alertType api.AlertType, problem api.Problem) {
	if receivers.Get(tx, "") == nil {
		return
	}
	opposite := api.AlertStarted
	if alertType == api.AlertStarted {
		opposite = api.AlertEnded
	}
	// A problem's start and end must not overtake each other.
	if key := draftKey(problem.Code, opposite); drafts.Get(tx, key).mayHave(problem) {
		queue(tx, key)
	}
	key := draftKey(problem.Code, alertType)
	d := *cmp.Or(drafts.Get(tx, key), &draft{Type: alertType})
	if len(d.Problems) == 0 {
		d.OpenedAt = tx.Now.UTC()
	}
	if len(d.Problems) < maxListed {
		d.Problems = append(slices.Clip(d.Problems), problem)
	} else {
		d.Omitted++
	}
	drafts.Put(tx, key, &d)
}

// queue makes an alert of a draft, and leaves the draft empty.
func queue(tx *state.Tx, key string) {
	d := drafts.Get(tx, key)
	drafts.Put(tx, key, &draft{Type: d.Type, LastQueued: tx.Now.UTC()})
	alert := api.Alert{
		ID: tx.NewID(), Type: d.Type, Time: tx.Now.UTC(), Cluster: tx.Cluster().ID, Problems: d.Problems, Omitted: d.Omitted,
	}
	alert.Text = text(alert)
	oldest, _ := outbox.First(tx, "", "")
	number, _ := strconv.Atoi(oldest) // 0 for an empty outbox
	outbox.Put(tx, state.NumberKey(number+outbox.Len(tx)), &alert)
	if outbox.Len(tx) > maxWaiting {
		outbox.Delete(tx, oldest)
	}
}

// Controller queues a draft once it has gathered for a time, and an interval has passed since the last of its code and type.
func Controller(gather, interval time.Duration) engine.Controller {
	return engine.Controller{
		Kind: "alert", WhilePaused: true,
		Triggers: func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
			for _, change := range drafts.Writes(changes) {
				wake(change.Key, 0)
			}
		},
		Reconcile: func(tx *state.Tx, key string) (wake time.Time) {
			switch d := drafts.Get(tx, key); {
			case d == nil || !engine.WaitOut(tx, d.LastQueued, interval, &wake):
			case len(d.Problems) == 0:
				drafts.Delete(tx, key)
			case engine.WaitOut(tx, d.OpenedAt, gather, &wake):
				queue(tx, key)
				wake = tx.Now.Add(interval)
			}
			return wake
		},
	}
}
