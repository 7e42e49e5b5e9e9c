package problems

import (
	"strings"
	"time"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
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
			if state.RoutesMayDiffer(change) && len(change.Old.Hosts())+len(change.New.Hosts()) > 0 {
				wake(change.Key, soon)
			}
		}
		for _, key := range v.WorkloadsWithChangedCertificates(changes) {
			wake(key, soon)
		}
	},
	inspect: func(in *inspection, key string) {
		in.namespace, in.name, _ = strings.Cut(key, "/")
		all := certificates.Of(in.View, state.Workloads.Get(in, key))
		for _, c := range all { // a name that is down comes before one that is not
			if trouble := certificates.Trouble(c); trouble != "" && !c.Valid() {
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

func inspectValid(in *inspection, c *record.Certificate) {
	served := c.Served()
	if trouble := certificates.Trouble(c); trouble != "" && (c.Secret != "" || c.Failure.Count > toleratedRenewals) {
		in.report(api.ProblemCertificateFailed, "%s keeps a certificate that expires at %s: %s",
			c.Host, served.NotAfter.Format(time.RFC3339), trouble)
	}
	if c.Secret != "" && in.waitUntil(served.NotAfter.Add(-min(served.NotAfter.Sub(served.NotBefore)/4, certificateNotice))) {
		in.report(api.ProblemCertificateExpiring, "%s needs a new certificate: %s", c.Host, certificates.Expiry(c))
	}
}
