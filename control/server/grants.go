package server

import (
	"time"

	"github.com/zero/zero/control/grants"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func (s *Server) createGrant(c call, in api.NewGrant) (api.Grant, error) {
	c.audit.Name = in.Name
	return s.updateGrant(c, func(tx *state.Tx) (*record.Grant, error) {
		return grants.Create(tx, s.Vault, c.PathValue("namespace"), in)
	})
}

func (s *Server) acceptGrant(c call, in api.GrantAcceptance) (api.Grant, error) {
	return s.updateGrant(c, func(tx *state.Tx) (*record.Grant, error) {
		return grants.Accept(tx, s.Vault, c.PathValue("namespace"), c.PathValue("name"), in.Offer)
	})
}

func (s *Server) revokeGrant(c call, _ api.None) (api.Grant, error) {
	return s.updateGrant(c, func(tx *state.Tx) (*record.Grant, error) {
		return grants.Revoke(tx, c.PathValue("namespace"), c.PathValue("name"))
	})
}

func (s *Server) updateGrant(c call, command func(*state.Tx) (*record.Grant, error)) (api.Grant, error) {
	var g *record.Grant
	view, err := s.update(c, func(tx *state.Tx) (err error) {
		g, err = command(tx)
		return err
	})
	if err != nil {
		return api.Grant{}, err
	}
	return c.showGrant(view, g), nil
}

// showGrant keeps the offer for admins, who decide which cluster gets it.
func (c call) showGrant(view state.View, g *record.Grant) api.Grant {
	shown := grants.Show(view, g, time.Now())
	if !c.IsAdmin() {
		shown.Offer = ""
	}
	return shown
}

func (s *Server) listGrants(c call, _ api.None) (list api.Grants, err error) {
	view := s.Engine.View()
	list.Cluster = grants.Identity(s.Vault)
	list.Grants, list.Page, err = pageOfNamespace(c, view, state.Grants, func(g *record.Grant) api.Grant {
		return c.showGrant(view, g)
	})
	return list, err
}
