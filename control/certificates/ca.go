package certificates

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
)

const (
	localLifetime = 90 * 24 * time.Hour
	// backdate allows for clients whose clocks are behind.
	backdate = time.Hour
)

// localDomains are reserved for private use, so no public authority signs for them.
var localDomains = []string{"localhost", "test", "internal"}

func isLocal(host string) bool {
	return slices.Contains(localDomains, host[strings.LastIndexByte(host, '.')+1:])
}

// CA signs for the local domains, and can sign for nothing else. It has no part in the trust between nodes and control.
type CA struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// OpenCA derives a cluster's CA from the secrets' key, so that it is the same in every control process and after every restore.
// Clients hold it for good: nothing that goes into its key or its subject may change.
func OpenCA(vault *auth.Vault, cluster string) (*CA, error) {
	scalar := vault.Derive("CA for host names of " + cluster)
	scalar[0] &= 0x7f // which keeps it below the order of the curve
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Zero cluster " + cluster}, SerialNumber: big.NewInt(1),
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		PermittedDNSDomainsCritical: true, PermittedDNSDomains: localDomains,
		ExcludedIPRanges: []*net.IPNet{
			{IP: net.IPv4zero.To4(), Mask: make(net.IPMask, net.IPv4len)}, {IP: net.IPv6zero, Mask: make(net.IPMask, net.IPv6len)},
		},
	}
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key) // without a source of randomness, as RFC 6979 signs
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &CA{certificate, key}, err
}

// PEM is the CA's certificate.
func (ca *CA) PEM() string { return chainPEM(ca.certificate.Raw) }

func (ca *CA) issue(vault *auth.Vault, host string, now time.Time) (*record.KeyPair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Zero"}}, DNSNames: []string{host},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(localLifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, ca.certificate, key.Public(), ca.key)
	if err != nil {
		return nil, err
	}
	pair, err := Parse([]byte(chainPEM(der)), keyPEM)
	if err != nil {
		return nil, err
	}
	return pair.Seal(vault, host, ""), nil
}

// sign gives a local name a certificate, unless it has one that is not due for renewal.
func (ctl *controller) sign(tx *state.Tx, c *record.Certificate, wake *time.Time) {
	if c.Issued != nil && !tx.Now.Before(c.Issued.NotBefore) && !engine.WaitUntil(tx, c.RenewAt, wake) {
		return
	}
	var err error
	if ctl.ca == nil {
		ctl.ca, err = OpenCA(ctl.vault, tx.Cluster().ID)
	}
	if err == nil {
		c.Issued, err = ctl.ca.issue(ctl.vault, c.Host, tx.Now)
	}
	if err != nil {
		panic(err) // no input can cause it; the engine logs it, and tries again
	}
	c.RenewAt = renewalTime(tx.Now, c.Issued)
	engine.WaitUntil(tx, c.RenewAt, wake)
}
