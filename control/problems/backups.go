package problems

import (
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// backups has one key, the empty one.
var backups = source{
	kind: "backup", inspect: inspectBackups,
	triggers: func(v state.View, changes db.Changes, wake func(string, time.Duration)) {
		if len(backupplan.Setups.Writes(changes)) > 0 { // whoever has waited for a task may ask for the problems next
			wake("", 0)
		} else if backupsConcerned(v, changes) {
			wake("", soon)
		}
	},
}

func backupsConcerned(v state.View, changes db.Changes) bool {
	if state.PauseChanged(changes) {
		return true
	}
	if backupplan.Get(v) != nil {
		return slices.ContainsFunc(state.Nodes.Writes(changes), func(c db.Change[*state.Node]) bool {
			return c.Old == nil || c.New == nil || c.Old.Node != c.New.Node
		})
	}
	return len(state.Volumes.Writes(changes)) > 0 || state.Volumes.Len(v) > 0 && len(state.Workloads.Writes(changes)) > 0
}

func inspectBackups(in *inspection, _ string) {
	setup := backupplan.Get(in.View)
	if setup == nil {
		for _, v := range state.Volumes.All(in) {
			if backupplan.Wanted(in.View, v) {
				in.report(api.ProblemBackupsOff, "the cluster has volumes, and no backups: their data goes with their machines; "+
					"run `zero backup target set URL`, or name them in settings.backup.exclude")
				break
			}
		}
		return
	}
	if unfit := backupplan.UnfitNodes(in.View); len(unfit) > 0 {
		in.report(api.ProblemBackupNode, "%s", strings.Join(unfit, "; "))
	}
	if failure := setup.Last(api.TaskCheck).Error; failure != "" {
		in.report(api.ProblemBackupCheck, "`zero backup check` failed: %s", failure)
	}
	if setup.ReadOnly(in.View) {
		in.report(api.ProblemBackupsOff, "%s", backupplan.ReadOnlyReason)
		return
	}
	if failure := setup.Last(api.TaskBackup).Error; failure != "" {
		in.report(api.ProblemBackupFailed, "the last backup is not whole, and `zero backup run` takes another: %s", failure)
	} else if failure := setup.Last(api.TaskPrune).Error; failure != "" {
		in.report(api.ProblemBackupFailed, "old backups were not removed, and `zero backup prune` tries again: %s", failure)
	}
	if in.waitUntil(setup.OverdueAt()) {
		last := "there has been no whole backup"
		if !setup.WholeAt.IsZero() {
			last = "the last whole backup is of " + setup.WholeAt.Format(time.RFC3339)
		}
		in.report(api.ProblemBackupOverdue, "%s, and one was due hours ago; `zero backup target show` says how it is going", last)
	}
}
