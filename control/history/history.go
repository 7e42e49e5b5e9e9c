// Package history finds the logs of a workload's pods, past and present, and is the controller that forgets pods when their logs expire.
package history

import (
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// The controllers, whose keys are those of their tables.
var (
	EndedPods = expiring("ended_pod", state.EndedPods, func(pod *api.EndedPod) time.Time { return pod.EndedAt })
	LogNodes  = expiring("log_node", state.LogNodes, func(node *record.LogNode) time.Time { return node.LeftAt })
)

func expiring[R any](kind string, table db.Table[*R], since func(*R) time.Time) engine.Controller {
	return engine.Controller{
		Kind: kind,
		Triggers: func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
			for _, change := range table.Writes(changes) {
				if change.Old == nil || change.New == nil { // a row that is renewed has a timer, which sets the next
					wake(change.Key, 0)
				}
			}
		},
		Reconcile: func(tx *state.Tx, key string) (wake time.Time) {
			if row := table.Get(tx, key); row != nil && tx.Now.Before(since(row).Add(api.KeepLogsFor)) {
				return since(row).Add(api.KeepLogsFor)
			}
			table.Delete(tx, key)
			return wake
		},
	}
}
