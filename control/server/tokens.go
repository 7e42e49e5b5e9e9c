package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	tokenLife     = 90 * 24 * time.Hour
	joinTokenLife = time.Hour
)

func (s *Server) checkToken(hash string) (state.Token, error) {
	token, ok := s.Engine.Token(hash)
	switch {
	case !ok || token.Join:
		return token, api.Errorf(api.Unauthorized, "the token was revoked or is not this cluster's; get another with `zero token create`")
	case token.Expired(time.Now()):
		return token, api.Errorf(api.Unauthorized, "the token %s expired at %s; get another with `zero token create`",
			token.Name, token.ExpiresAt.Format(time.RFC3339))
	}
	return token, nil
}

func showToken(token state.Token, secret string) api.Token {
	return api.Token{Name: token.Name, CreatedAt: token.CreatedAt, ExpiresAt: token.ExpiresAt, Principal: token.Principal,
		Metrics: token.Metrics, Token: secret}
}

// issue stores a new token. An expired one gives its name up, and expired join tokens go.
func (s *Server) issue(c call, token state.Token, life time.Duration) (api.Token, error) {
	secret, hash := auth.NewToken()
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Token, error) {
		if token.Principal != "" {
			w, err := principalOf(cluster, token.Principal)
			if err != nil {
				return api.Token{}, err
			}
			token.PrincipalID = w.ID
		}
		for _, other := range cluster.Tokens {
			if !token.Join && other.Name == token.Name && !other.Expired(at.Now) {
				return api.Token{}, api.Errorf(api.Conflict, "there is a token named %s already; choose another name, or revoke that one",
					token.Name)
			}
		}
		cluster.RemoveTokens(func(other state.Token) bool { return other.Name == token.Name && other.Expired(at.Now) })
		token.Hash, token.CreatedAt, token.ExpiresAt = hash, at.Now.UTC(), at.Now.Add(life).UTC()
		cluster.AddToken(token)
		return showToken(token, secret), nil
	})
}

func (s *Server) createToken(c call, in api.NewToken) (api.Token, error) {
	if err := spec.CheckName(in.Name); err != nil {
		return api.Token{}, invalidField("name", "name", err.Error())
	}
	if in.Metrics && in.Principal != "" {
		return api.Token{}, invalidField("metrics", "exclusive", "a token is for metrics or for a principal; leave one out")
	}
	return s.issue(c, state.Token{Name: in.Name, Principal: in.Principal, Metrics: in.Metrics},
		cmp.Or(time.Duration(in.TTLSeconds)*time.Second, tokenLife))
}

func (s *Server) createJoinToken(c call, in api.NewJoinToken) (api.JoinToken, error) {
	if in.Control && !s.Shared {
		return api.JoinToken{}, api.Errorf(api.Conflict,
			"standbys need PostgreSQL, and this cluster's store is SQLite; `zero backup restore --help` says how to move it")
	}
	issued, err := s.issue(c, state.Token{Join: true, Control: in.Control}, cmp.Or(time.Duration(in.TTLSeconds)*time.Second, joinTokenLife))
	if err != nil {
		return api.JoinToken{}, err
	}
	token, err := link.Token{URL: s.URL, URLs: s.urls(), CAHash: s.Authority.Fingerprint(), Secret: issued.Token}.Encode()
	command := "zero install --join "
	if in.Control {
		command = "zero control --store URL --listen HOST:PORT --join "
	}
	return api.JoinToken{Token: token, Command: command + token, ExpiresAt: issued.ExpiresAt}, err
}

func (s *Server) listTokens(call, api.None) (api.Tokens, error) {
	return read(s, func(cluster *state.State) (list api.Tokens, _ error) {
		for _, token := range cluster.Tokens {
			if !token.Join {
				list.Tokens = append(list.Tokens, showToken(token, ""))
			}
		}
		slices.SortFunc(list.Tokens, func(a, b api.Token) int { return cmp.Compare(a.Name, b.Name) })
		return list, nil
	})
}

func (s *Server) revokeToken(c call, _ api.None) (api.None, error) {
	name := c.PathValue("name")
	return api.None{}, s.Engine.Write(c.Context(), func(cluster *state.State, _ state.Moment) error {
		if !cluster.RemoveTokens(func(token state.Token) bool { return !token.Join && token.Name == name }) {
			return api.Errorf(api.NotFound, "there is no token %.80q; `zero token list` shows those there are", name)
		}
		return nil
	})
}
