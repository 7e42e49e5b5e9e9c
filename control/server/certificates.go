package server

import (
	"time"

	"github.com/zero/zero/control/certificates"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func (s *Server) listCertificates(c call, _ api.None) (list api.Certificates, err error) {
	view := s.Engine.View()
	inUse := func(row *record.Certificate) bool { return row.Namespace != "" && c.sees(row.Namespace) }
	show := func(row *record.Certificate) api.Certificate { return certificates.Show(view, row) }
	list.Certificates, list.Page, err = pageOfVisible(c, view, state.Certificates.Rows, "", inUse, show)
	return list, err
}

func (s *Server) retryCertificate(c call, _ api.None) (api.Certificate, error) {
	host := c.PathValue("name")
	view, err := s.update(c, func(tx *state.Tx) error {
		row := state.Certificates.Get(tx, host)
		if row == nil || row.Namespace == "" || !c.sees(row.Namespace) {
			return certificates.NotServed(host)
		}
		if err := c.Require(api.Operator, row.Namespace, "this"); err != nil {
			return err
		}
		c.audit.Namespace = row.Namespace
		return certificates.Retry(tx, host)
	})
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
