package events

import (
	"cmp"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
)

// expiryPeriod lets a busy log's events expire an hour's worth at a time.
const expiryPeriod = time.Hour

// Controller drops the events that have been kept for long enough. Its keys are those of logs.
var Controller = engine.Controller{
	Kind: "events",
	Triggers: func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
		for _, change := range state.Logs.Writes(changes) {
			if change.Old == nil || change.Old.Last == change.Old.Dropped { // it had no events, so it has no timer
				wake(change.Key, 0)
			}
		}
	},
	Reconcile: func(tx *state.Tx, key string) (wake time.Time) {
		if state.Logs.Get(tx, key) == nil { // the store refused the step that made it
			return wake
		}
		tx.DropEventsBefore(state.Logs.Get(tx, key), tx.Now.Add(-state.KeepEventsFor))
		if log := state.Logs.Get(tx, key); log.Last > log.Dropped {
			return cmp.Or(log.OldestEventAt(), tx.Now).Add(state.KeepEventsFor + expiryPeriod)
		}
		return wake
	},
}
