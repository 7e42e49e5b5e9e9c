package state

import (
	"github.com/zero/zero/control/record"
)

// These hold, by a workload's key, the latest of something that leaves no other trace. The controller of problems removes the rows.
var (
	OOMKills   = Define[record.Incident]("oom_kill")
	MissedRuns = Define[record.Incident]("missed_run")
)

// NewIncident is one that befalls a workload now.
func (tx *Tx) NewIncident(w *Workload, message string) *record.Incident {
	return &record.Incident{WorkloadID: w.ID, Revision: w.Revision, At: tx.Now.UTC(), Message: message}
}
