package problems

import (
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

var restore = source{
	kind: "restore", whilePaused: true, triggers: wakeChanged(state.Clusters.Rows),
	inspect: func(in *inspection, _ string) {
		if in.Paused() {
			in.report(api.ProblemRestoreUnconfirmed, "%s", state.PausedReason)
		}
	},
}
