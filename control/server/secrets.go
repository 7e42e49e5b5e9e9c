package server

import (
	"fmt"
	"math"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
)

func (s *Server) listSecrets(c call, _ api.None) (list api.Secrets, err error) {
	view := s.Engine.View()
	list.Secrets, list.Page, err = pageOfNamespace(c, view, state.Secrets, func(secret *state.Secret) api.Secret {
		return status.Secret(view, secret)
	})
	return list, err
}

func (s *Server) putSecret(c call, in api.SecretValue) (api.Secret, error) {
	var secret *state.Secret
	view, err := s.update(c, func(tx *state.Tx) (err error) {
		namespace, name := c.PathValue("namespace"), c.PathValue("name")
		if in.IfAbsent && tx.SecretVersion(namespace, name, 0) != nil {
			return api.Errorf(api.Conflict, "the secret %s exists", name)
		}
		secret, err = commands.PutSecret(tx, namespace, name, in.Value, c.token.Name, s.Vault.Seal)
		if err == nil {
			c.addDetail(fmt.Sprint("version ", secret.Current().Version))
		}
		return err
	})
	if err != nil {
		return api.Secret{}, err
	}
	return status.Secret(view, secret), nil
}

func (s *Server) deleteSecret(c call, _ api.None) (api.None, error) {
	query := c.query()
	version := query.number("version", 0, 1, math.MaxInt)
	if err := query.err(); err != nil {
		return api.None{}, err
	}
	return s.updateOnly(c, func(tx *state.Tx) error {
		return commands.DeleteSecret(tx, c.PathValue("namespace"), c.PathValue("name"), version)
	})
}

func (s *Server) planSecret(c call, _ api.None) (api.SetPlan, error) {
	return plan.Secret(s.Engine.View(), c.PathValue("namespace"), c.PathValue("name"), c.Identity)
}
