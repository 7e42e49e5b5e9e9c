package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	tokenLifetime     = 90 * 24 * time.Hour
	joinTokenLifetime = time.Hour
)

func showToken(token *record.Token) api.Token {
	return api.Token{
		Name: token.ListedName(), CreatedAt: token.CreatedAt, ExpiresAt: token.ExpiresAt,
		Principal: token.Principal, Metrics: token.Metrics, Join: token.Join,
	}
}

// issue stores a new token, and shows it with its secret.
func (s *Server) issue(c call, token record.Token, lifetime time.Duration) (shown api.Token, _ error) {
	secret, hash := auth.NewToken()
	token.Hash = hash
	c.audit.Name = token.ListedName()
	_, err := s.update(c, func(tx *state.Tx) error {
		issued, err := commands.IssueToken(tx, token, lifetime)
		if err == nil {
			shown = showToken(issued)
		}
		return err
	})
	shown.Token = secret
	return shown, err
}

func (s *Server) createToken(c call, in api.NewToken) (api.Token, error) {
	if err := spec.CheckName(in.Name); err != nil {
		return api.Token{}, api.InvalidField("name", "name", err.Error())
	}
	if in.Metrics && in.Principal != "" {
		return api.Token{}, api.InvalidField("metrics", "exclusive", "a token is for metrics or for a principal; leave one out")
	}
	return s.issue(c, record.Token{Name: in.Name, Principal: in.Principal, Metrics: in.Metrics},
		cmp.Or(time.Duration(in.TTLSeconds)*time.Second, tokenLifetime))
}

func (s *Server) createJoinToken(c call, in api.NewJoinToken) (api.JoinToken, error) {
	if in.Control && !s.Shared {
		return api.JoinToken{}, api.Errorf(api.Conflict,
			"standbys need PostgreSQL, and this cluster's store is SQLite; `zero backup restore --help` says how to move it")
	}
	issued, err := s.issue(c, record.Token{Join: true, Control: in.Control},
		cmp.Or(time.Duration(in.TTLSeconds)*time.Second, joinTokenLifetime))
	if err != nil {
		return api.JoinToken{}, err
	}
	token, err := link.Token{URL: s.URL, URLs: s.urls(), CAHash: s.Authority.Fingerprint(), Secret: issued.Token}.Encode()
	command := "zero install --join "
	if in.Control {
		command = "zero control --store URL --listen HOST:PORT --join "
	}
	return api.JoinToken{Token: token, Name: issued.Name, Command: command + token, ExpiresAt: issued.ExpiresAt}, err
}

func (s *Server) listTokens(c call, _ api.None) (list api.Tokens, err error) {
	for _, token := range state.Tokens.All(s.Engine.View()) {
		if !token.Join || !token.Expired(time.Now()) {
			list.Tokens = append(list.Tokens, showToken(token))
		}
	}
	slices.SortFunc(list.Tokens, func(a, b api.Token) int { return cmp.Compare(a.Name, b.Name) })
	list.Tokens, list.Page, err = pageOfSlice(c, list.Tokens, func(token api.Token) string { return token.Name })
	return list, err
}

func (s *Server) revokeToken(c call, _ api.None) (api.None, error) {
	return s.updateOnly(c, func(tx *state.Tx) error { return commands.RevokeToken(tx, c.PathValue("name")) })
}
