package server

import (
	"iter"
	"time"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func (s *Server) listCertificates(c call, _ api.None) (list api.Certificates, err error) {
	view := s.Engine.View()
	inUse := func(start string) iter.Seq2[string, *record.Certificate] {
		return func(yield func(string, *record.Certificate) bool) {
			for host, row := range state.Certificates.From(view, "", start) {
				if row.Namespace != "" && !yield(host, row) {
					return
				}
			}
		}
	}
	list.Certificates, list.Page, err = page(c, inUse, func(row *record.Certificate) api.Certificate {
		return certificates.Show(view, row)
	})
	return list, err
}

func (s *Server) retryCertificate(c call, _ api.None) (api.Certificate, error) {
	host := c.PathValue("name")
	view, err := s.update(c, func(tx *state.Tx) error { return certificates.Retry(tx, host) })
	if err != nil {
		return api.Certificate{}, err
	}
	return certificates.Show(view, state.Certificates.Get(view, host)), nil
}

func (s *Server) getClusterCA(call, api.None) (api.ClusterCA, error) {
	ca, err := certificates.OpenCA(s.Vault, s.Engine.View().Cluster().ID)
	if err != nil {
		return api.ClusterCA{}, err
	}
	return api.ClusterCA{PEM: ca.PEM()}, nil
}

func (s *Server) getACME(call, api.None) (api.ACME, error) {
	return certificates.Settings(s.Engine.View()), nil
}

func (s *Server) updateACME(c call, change api.ACMEChange) (api.ACME, error) {
	view, err := s.update(c, func(tx *state.Tx) error {
		err := certificates.ChangeSettings(tx, s.Vault, change)
		c.addDetail(tx.ACME().Directory)
		return err
	})
	return certificates.Settings(view), err
}

func (s *Server) checkCertificate(secret *record.Secret, hosts []string) []error {
	return certificates.CheckSecret(s.Vault, secret, hosts, time.Now())
}
