package wording

import (
	"strings"

	"github.com/zero/zero/schemas/api"
)

// Certificates shows a workload's, without the reason that its state has just given.
func Certificates(s Writer, w *api.Workload) {
	for _, c := range w.Certificates {
		tone, state := Plain, string(c.State)
		if c.State == api.CertificateValid {
			state = "valid until " + Timestamp(c.ExpiresAt) + ", from " + c.Issuer
		}
		if c.Reason != "" {
			tone, state = Warning, Joined("; ", state, Prefixed("next try ", RelativeTime(c.NextOrder)))
		}
		if strings.HasSuffix(w.Status.Reason, c.Reason) {
			c.Reason = ""
		}
		s.Say(tone, "Certificate of %s: %s", c.Host, Joined(": ", state, c.Reason))
	}
}

func showPlannedCertificates(s Writer, planned []api.PlannedCertificates) {
	for _, p := range planned {
		var from string
		switch p.Source {
		case api.SourceClusterCA:
			from = "the cluster's CA, which `zero certificate ca` prints"
		case api.SourceSecret:
			from = "the secret " + p.Secret
		case api.SourceACME:
			from = AuthorityName(p.Directory) + ", whose terms of service an order accepts"
		}
		s.Say(Plain, "TLS:     %s, from %s", strings.Join(p.Hosts, ", "), from)
		if len(p.Records) > 0 {
			s.Say(Plain, "DNS:     wildcards need these records:")
		}
		for _, record := range p.Records {
			s.Say(Plain, "           %s", record)
		}
	}
}

// AuthorityName names the authority that has an ACME directory.
func AuthorityName(directory string) string {
	if directory == api.LetsEncrypt {
		return "Let's Encrypt (" + directory + ")"
	}
	return directory
}
