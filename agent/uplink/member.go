package uplink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

// Member is a node that has joined.
type Member struct {
	// Control presents the node's latest certificate.
	Control *client.Client

	id          *identity
	file        string
	certificate atomic.Pointer[tls.Certificate]
}

func newMember(id *identity, file string) (*Member, error) {
	m, roots := &Member{id: id, file: file}, x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(id.CA)) {
		return nil, fmt.Errorf(`reading %s: "ca" holds no PEM certificate`, file)
	}
	m.Control = client.NewWithTLS(id.URL, "", &tls.Config{
		RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return m.certificate.Load(), nil
		},
	})
	m.Control.AlsoAt(id.URLs)
	return m, m.loadCertificate()
}

func (m *Member) loadCertificate() error {
	certificate, err := tls.X509KeyPair([]byte(m.id.Certificate), []byte(m.id.Key))
	if err != nil {
		return fmt.Errorf("reading %s: %w", m.file, err)
	}
	m.certificate.Store(&certificate)
	return nil
}

// Renew gets a new certificate whenever the present one has a third of its life left, or none, until the context ends.
func (m *Member) Renew(ctx context.Context) {
	for logged := false; ; {
		leaf := m.certificate.Load().Leaf
		wait := time.Until(leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore) / 3))
		if wait <= 0 {
			err := m.id.certify(ctx, m.file, m.Control, link.RenewPath, link.Join{Name: leaf.Subject.CommonName})
			if err == nil {
				err = m.loadCertificate()
			}
			if err != nil && !logged && ctx.Err() == nil {
				slog.Warn("cannot renew the node's certificate; retrying", "error", err)
			}
			logged, wait = err != nil, maxRedial
		}
		if !loop.Sleep(ctx, min(wait, time.Minute)) { // the clock may jump
			return
		}
	}
}
