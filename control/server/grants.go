package server

import (
	"time"

	"github.com/zero/zero/control/grants"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func (s *Server) createGrant(c call, in api.NewGrant) (api.Grant, error) {
	return s.changeGrant(c, func(cluster *state.State, at state.Moment) (*state.Grant, error) {
		return grants.Create(cluster, s.Vault, c.PathValue("namespace"), in, at)
	})
}

func (s *Server) acceptGrant(c call, in api.GrantAcceptance) (api.Grant, error) {
	return s.changeGrant(c, func(cluster *state.State, at state.Moment) (*state.Grant, error) {
		return grants.Accept(cluster, s.Vault, c.PathValue("namespace"), c.PathValue("name"), in.Offer, at)
	})
}

func (s *Server) changeGrant(c call, change func(*state.State, state.Moment) (*state.Grant, error)) (api.Grant, error) {
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Grant, error) {
		g, err := change(cluster, at)
		if err != nil {
			return api.Grant{}, err
		}
		return grants.Show(cluster, g, at.Now), nil
	})
}

func (s *Server) listGrants(c call, _ api.None) (api.Grants, error) {
	identity := grants.Identity(s.Vault)
	return readNamespace(s, c, func(cluster *state.State, n *state.Namespace) api.Grants {
		return api.Grants{Cluster: identity, Grants: byName(n.Grants, func(g *state.Grant) api.Grant {
			return grants.Show(cluster, g, time.Now())
		})}
	})
}

func (s *Server) revokeGrant(c call, _ api.None) (api.Grant, error) {
	return s.changeGrant(c, func(cluster *state.State, _ state.Moment) (*state.Grant, error) {
		n, err := c.namespace(cluster)
		if err != nil {
			return nil, err
		}
		g := n.Grants[c.PathValue("name")]
		if g == nil {
			return nil, api.Errorf(api.NotFound, "there is no grant %.80q in the namespace %s; `zero grant list` shows those there are",
				c.PathValue("name"), n.Name)
		}
		cluster.RemoveGrant(g)
		return g, nil
	})
}
