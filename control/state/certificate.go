package state

import (
	"cmp"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
)

var (
	// Certificates are by host name.
	Certificates = Watchable(api.KindCertificate, Define[record.Certificate]("certificate"))
	// ACMESettings has at most one row, under the empty key.
	ACMESettings = Define[record.ACME]("acme")
	// Accounts are by AccountKey.
	Accounts = Define[record.Account]("acme_account")

	// CertificateTasks holds, by host name, what is due at the authority. It is not stored.
	CertificateTasks = db.NewTable[CertificateTask]()
	// Undelivered holds the host names whose first certificate is on its way to the nodes. It is not stored.
	Undelivered = db.NewTable[bool]()
)

// CertificateTask is a request that is due, or under way.
type CertificateTask struct {
	Since time.Time
	// Order is unset for a task that only asks when to renew.
	Order bool
}

// ACME gives the cluster's settings, with their defaults.
func (v View) ACME() record.ACME {
	settings := *cmp.Or(ACMESettings.Get(v, ""), new(record.ACME))
	settings.Directory, settings.DNSListen = cmp.Or(settings.Directory, api.LetsEncrypt), cmp.Or(settings.DNSListen, ":53")
	return settings
}

// AccountKey names the account that some settings use. An account is bound to one external account for its life.
func AccountKey(settings record.ACME) string { return settings.Directory + " " + settings.EABKeyID }

// UpdateCertificate changes a host name's record, if it has one.
func (tx *Tx) UpdateCertificate(host string, change func(*record.Certificate)) {
	if old := Certificates.Get(tx, host); old != nil {
		c := *old
		change(&c)
		Certificates.Put(tx, host, &c)
	}
}

// WorkloadsWithChangedCertificates lists the keys of those that may show a certificate differently after some changes.
func (v View) WorkloadsWithChangedCertificates(changes db.Changes) (keys []string) {
	add := func(host string) {
		for route := range v.RoutesOf(host) {
			keys = append(keys, route.Workload.Key)
		}
	}
	for _, change := range Certificates.Changes(changes) {
		add(change.Key)
	}
	for _, change := range CertificateTasks.Changes(changes) {
		add(change.Key)
	}
	for _, change := range Undelivered.Changes(changes) {
		add(change.Key)
	}
	return keys
}
