package server

import (
	"cmp"
	"fmt"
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

func showToken(view state.View, token *record.Token) api.Token {
	return api.Token{
		Name: token.ListedName(), CreatedAt: token.CreatedAt, ExpiresAt: token.ExpiresAt,
		Principal: token.Principal, Metrics: token.Metrics, Join: token.Join, Roles: view.RolesOf(token),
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
			shown = showToken(tx.View, issued)
		}
		return err
	})
	shown.Token = secret
	if err == nil && !token.Join && !token.Metrics {
		shown.Login, err = s.pinned(secret).EncodeLogin()
	}
	return shown, err
}

// pinned adds to a secret what its holder needs to find and trust control.
func (s *Server) pinned(secret string) link.Token {
	return link.Token{URL: s.URL, URLs: s.urls(), CAHash: s.Authority.Fingerprint(), Secret: secret}
}

func (s *Server) createToken(c call, in api.NewToken) (api.Token, error) {
	if err := spec.CheckName(in.Name); err != nil {
		return api.Token{}, api.InvalidField("name", "name", err.Error())
	}
	if in.Metrics && in.Principal != "" {
		return api.Token{}, api.InvalidField("metrics", "exclusive", "a token is for metrics or for a principal; leave one out")
	}
	if len(in.Roles) > 0 && (in.Metrics || in.Principal != "") {
		return api.Token{}, api.InvalidField("roles", "exclusive", "a token for metrics or for a principal has no roles; leave one out")
	}
	roles, err := storedRoles(in.Roles)
	if err != nil {
		return api.Token{}, err
	}
	if len(in.Roles) > 0 {
		c.addDetail(api.DescribeRoles(in.Roles))
	}
	return s.issue(c, record.Token{Name: in.Name, Principal: in.Principal, Metrics: in.Metrics, Roles: roles},
		cmp.Or(time.Duration(in.TTLSeconds)*time.Second, tokenLifetime))
}

// storedRoles keeps the strongest role in each namespace. It gives none for an admin.
func storedRoles(asked []api.NamespaceRole) (roles []record.Role, _ error) {
	for i, role := range asked {
		field := fmt.Sprintf("roles[%d]", i)
		switch {
		case role.Role == api.Admin && role.Namespace != "":
			return nil, api.InvalidField(field, "exclusive",
				"an admin may do everything in the whole cluster; leave the namespace out, or give the role deployer in it")
		case role.Role == api.Admin && len(asked) > 1:
			return nil, api.InvalidField(field, "exclusive", "an admin has every other role already; give it alone, or leave it out")
		case role.Role == api.Admin:
			return nil, nil
		case role.Namespace == "":
			return nil, api.InvalidField(field+".namespace", "required", fmt.Sprintf("is needed for the role %s", role.Role))
		}
		switch at := slices.IndexFunc(roles, func(other record.Role) bool { return other.Namespace == role.Namespace }); {
		case at < 0:
			roles = append(roles, record.Role{Role: role.Role, Namespace: role.Namespace})
		case role.Role.Includes(roles[at].Role):
			roles[at].Role = role.Role
		}
	}
	return roles, nil
}

func (s *Server) whoAmI(c call, _ api.None) (api.Identity, error) { return c.Identity, nil }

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
	token, err := s.pinned(issued.Token).Encode()
	command := "zero install --join "
	if in.Control {
		command = "zero control --store URL --listen HOST:PORT --join "
	}
	return api.JoinToken{Token: token, Name: issued.Name, Command: command + token, ExpiresAt: issued.ExpiresAt}, err
}

func (s *Server) listTokens(c call, _ api.None) (list api.Tokens, err error) {
	view := s.Engine.View()
	for _, token := range state.Tokens.All(view) {
		if !token.Join || !token.Expired(time.Now()) {
			list.Tokens = append(list.Tokens, showToken(view, token))
		}
	}
	slices.SortFunc(list.Tokens, func(a, b api.Token) int { return cmp.Compare(a.Name, b.Name) })
	list.Tokens, list.Page, err = pageOfSlice(c, list.Tokens, func(token api.Token) string { return token.Name })
	return list, err
}

func (s *Server) revokeToken(c call, _ api.None) (api.None, error) {
	return s.updateOnly(c, func(tx *state.Tx) error { return commands.RevokeToken(tx, c.PathValue("name")) })
}
