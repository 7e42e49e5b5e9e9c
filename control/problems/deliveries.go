package problems

import (
	"strings"
	"time"

	"github.com/zero/zero/control/alerts"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

var webhooks = source{
	kind: "webhook",
	triggers: func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
		for _, change := range state.Logs.Writes(changes) {
			if len(change.Either().Hooks) > 0 || change.Old != nil && len(change.Old.Hooks) > 0 {
				wake(change.Key, soon)
			}
		}
	},
	inspect: func(in *inspection, key string) {
		in.namespace, in.name, _ = strings.Cut(key, "/")
		for _, hook := range status.Webhooks(in.Log(in.namespace, in.name)) {
			if hook.Suspended { // its URL may be a secret, and its count of dropped events changes with each one
				in.report(api.ProblemWebhookSuspended, "events were dropped before a webhook could deliver them, so it is suspended; "+
					"bring its receiver up to date from %s, then run %s",
					in.command("units", in.name), in.command("events", in.name, "--resume-webhooks"))
			}
		}
	},
}

// deliveries is the source that watches alerts themselves. It has one key, the empty one.
var deliveries = source{
	kind: "alerts", whilePaused: true,
	triggers: func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
		if alerts.StatusChanged(changes) {
			wake("", soon)
		}
	},
	inspect: func(in *inspection, _ string) {
		if shown := alerts.Status(in.View); shown.Reason != "" {
			in.report(api.ProblemAlertsFailing, "alerts wait for %s: %s; "+
				"mend the receiver, or choose another with `zero alerts set`", shown.Receiver, shown.Reason)
		} else if shown.Waiting > 0 {
			in.keep(api.ProblemAlertsFailing)
		}
	},
}
