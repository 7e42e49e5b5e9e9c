package problems

import (
	"time"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const (
	// A certificate from a secret is a problem for the last quarter of its life, but no longer than certificateNotice.
	certificateNotice = 21 * day
	// toleratedRenewals is how many tries at a renewal may fail in a row unreported, since authorities have brief outages.
	toleratedRenewals = 2
)

// hostNames is the source that looks at a workload's certificates.
var hostNames = source{
	kind: "certificate",
	triggers: func(v state.View, changes db.Changes, wake func(string, time.Duration)) {
		for _, change := range state.Workloads.Writes(changes) {
			mayDiffer := state.RoutesMayDiffer(change) || atRest(change.Old) != atRest(change.New)
			if mayDiffer && len(change.Old.Hosts())+len(change.New.Hosts()) > 0 {
				wake(change.Key, soon)
			}
		}
		for _, key := range v.WorkloadsWithChangedCertificates(changes) {
			wake(key, soon)
		}
	},
	inspect: func(in *inspection, key string) {
		w := state.Workloads.Get(in, key)
		if w == nil || atRest(w) {
			return
		}
		in.namespace, in.name = w.Namespace, w.Name
		all := certificates.Of(in.View, w)
		for _, c := range all { // a name that is down comes before one that is not
			if trouble := troubleOf(in, c); trouble != "" && !c.Valid() {
				in.report(api.ProblemCertificateFailed, "%s has no certificate: %s", c.Host, trouble)
			}
		}
		for _, c := range all {
			if c.Valid() {
				inspectValid(in, c)
			}
		}
	},
}

// troubleOf also finds a renewal that is held up with no failure of its own.
func troubleOf(in *inspection, c *record.Certificate) string {
	trouble := certificates.Trouble(c)
	if trouble == "" && isOverdue(in, c) {
		return "its renewal is overdue; `zero certificate list` and `zero node list` show whether it waits for the authority or for a node"
	}
	return trouble
}

// isOverdue reports whether a renewal has used up half of the time that it had.
func isOverdue(in *inspection, c *record.Certificate) bool {
	if !certificates.NeedsAuthority(c) || c.Issued == nil {
		return false
	}
	due := loop.Latest(c.RenewAt, c.Issued.NotBefore)
	return in.waitUntil(due.Add(c.Issued.NotAfter.Sub(due) / 2))
}

func inspectValid(in *inspection, c *record.Certificate) {
	served := c.Served()
	if trouble := troubleOf(in, c); trouble != "" && (c.Secret != "" || c.Failure.Count > toleratedRenewals || isOverdue(in, c)) {
		in.report(api.ProblemCertificateFailed, "%s keeps a certificate that expires at %s: %s",
			c.Host, served.NotAfter.Format(time.RFC3339), trouble)
	}
	if c.Secret != "" && in.waitUntil(served.NotAfter.Add(-min(served.NotAfter.Sub(served.NotBefore)/4, certificateNotice))) {
		in.report(api.ProblemCertificateExpiring, "%s needs a new certificate: %s", c.Host, certificates.Expiry(c))
	}
}
