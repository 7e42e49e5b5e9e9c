package certificates

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Show describes a certificate that is in use.
func Show(v state.View, c *record.Certificate) api.Certificate {
	shown := api.Certificate{
		Host: c.Host, Namespace: c.Namespace, Source: SourceOf(c.Host, c.Secret), Secret: c.Secret, Reason: Trouble(c),
	}
	if served := c.Served(); served != nil {
		shown.Issuer, shown.Serial, shown.ExpiresAt = served.Issuer, served.Serial, served.NotAfter
	}
	task := state.CertificateTasks.Get(v, c.Host)
	if shown.Source == api.SourceClusterCA {
		shown.NextOrder = c.RenewAt
	} else if shown.Source == api.SourceACME && !task.Order {
		shown.NextOrder = NextOrder(v, c)
	}
	if _, free := AccountFree(v); task.Order && c.Order == nil && free.After(task.Since) {
		shown.NextOrder = free
	}
	switch {
	case state.Undelivered.Get(v, c.Host):
		shown.State, shown.Reason = api.CertificatePending, "it is on its way to the nodes"
	case c.Valid():
		shown.State = api.CertificateValid
	case task.Order && !IsWildcard(c.Host) && !HasNode(v):
		shown.State, shown.Reason = api.CertificatePending, "its order waits for a node that can answer the authority; see `zero node list`"
	case task.Order && shown.NextOrder.IsZero():
		shown.State, shown.Reason = api.CertificatePending, "it is being ordered from "+v.ACME().Directory
	case shown.Reason != "":
		shown.State = api.CertificateFailed
	default:
		shown.State = api.CertificatePending
		shown.Reason = "the authority's limits allow its order at " + timestamp(loop.Latest(shown.NextOrder, task.Since))
	}
	return shown
}

// Trouble gives the cause and the next step if a name cannot get the certificate that it should have, and else "".
func Trouble(c *record.Certificate) string {
	switch {
	case c.SecretFault != "":
		return c.SecretFault
	case c.Secret != "" && c.Expired:
		return Expiry(c)
	case NeedsAuthority(c):
		return c.Failure.Reason
	}
	return ""
}

// Expiry says when a certificate from a secret runs out, and what to do.
func Expiry(c *record.Certificate) string {
	verb := "expires"
	if c.Expired {
		verb = "expired"
	}
	return fmt.Sprintf("the one in the secret %s %s at %s; store a new one with %s",
		c.Secret, verb, timestamp(c.Served().NotAfter), setCommand(c.Namespace, c.Secret))
}

// Of lists the certificates of a workload, which may be nil.
func Of(v state.View, w *state.Workload) (list []*record.Certificate) {
	for _, host := range w.Hosts() {
		if c := state.Certificates.Get(v, host); c != nil && c.Namespace == w.Namespace {
			list = append(list, c)
		}
	}
	return list
}

// ShowAll describes a workload's.
func ShowAll(v state.View, w *state.Workload) (list []api.Certificate) {
	for _, c := range Of(v, w) {
		list = append(list, Show(v, c))
	}
	return list
}

// Qualify keeps a workload from being shown as ready while one of its host names has no certificate.
// Rollouts and settings.after do not wait for that: callers within the cluster need none.
func Qualify(v state.View, w *state.Workload, status api.Status) api.Status {
	if status.State != api.WorkloadReady {
		return status
	}
	for _, c := range ShowAll(v, w) {
		reason := fmt.Sprintf("%s has no certificate: %s", c.Host, c.Reason)
		switch {
		case c.State == api.CertificateFailed:
			status.State, status.Reason = api.WorkloadStalled, reason
			return status
		case c.State == api.CertificatePending && status.State == api.WorkloadReady:
			status.State, status.Reason = api.WorkloadProgressing, reason
		}
	}
	return status
}

// Plan says where the host names of a planned pod get their certificates.
func Plan(v state.View, pod *spec.Pod) (planned []api.PlannedCertificates) {
	for _, listen := range pod.Listens {
		h := listen.HTTP()
		if h == nil || h.TLS.Mode == spec.TLSNone {
			continue
		}
		for _, host := range h.Hosts {
			source, secret := SourceOf(host, h.TLS.Secret()), h.TLS.Secret()
			i := slices.IndexFunc(planned, func(p api.PlannedCertificates) bool { return p.Source == source && p.Secret == secret })
			if i < 0 {
				i, planned = len(planned), append(planned, api.PlannedCertificates{Source: source, Secret: secret})
			}
			group := &planned[i]
			if slices.Contains(group.Hosts, host) {
				continue
			}
			group.Hosts = append(group.Hosts, host)
			if source == api.SourceACME {
				group.Directory = v.ACME().Directory
			}
			if source == api.SourceACME && IsWildcard(host) {
				group.Records = append(group.Records, DelegationOf(v, host).Records...)
			}
		}
	}
	return planned
}
