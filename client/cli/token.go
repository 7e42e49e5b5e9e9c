package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) token() *cobra.Command {
	var ttl duration
	var metrics bool
	var principal string
	var roles, namespaces []string
	create := a.online(&cobra.Command{
		Use:   "create NAME",
		Short: "Create an API token, and print it this once",
		Long: `Create an API token, and print it this once. Without --role it is an admin's, and may do everything.
A viewer reads specs, status, events and usage. An operator also reads logs, scales, restarts, runs and rolls back.
A deployer also applies, deletes and runs commands, and has the secrets and volumes. Each holds in the namespace that -n names.`,
		Example: `  zero token create ci --role deployer -n shop
  zero token create ada --role deployer -n staging --role viewer -n shop
  zero token create laptop --ttl 30d
  zero token create lobby --principal games/matchmaker`,
	}, func(ctx context.Context, args []string) error {
		held, err := pairRoles(roles, namespaces)
		if err != nil {
			return err
		}
		created, err := client.Call(ctx, a.control, api.CreateToken, client.At(),
			api.NewToken{Name: args[0], Roles: held, TTLSeconds: ttl.seconds(), Principal: principal, Metrics: metrics})
		if err == nil {
			a.result(created, "%s", created.Token)
			a.note(plain, "It is not shown again, and expires at %s.", timestamp(created.ExpiresAt))
			a.showLogin(created.Login)
		}
		return err
	})
	create.Flags().Var(&ttl, "ttl", "how long it lasts, such as 12h or 30d (default: 90d)")
	create.Flags().BoolVar(&metrics, "metrics", false, "let it read metrics, and nothing else")
	create.Flags().StringVar(&principal, "principal", "", "limit it to what the principal of the workload `NAMESPACE/NAME` may do")
	create.Flags().StringArrayVar(&roles, "role", nil,
		"its `ROLE`: viewer, operator, deployer or admin; repeat it for more (default: admin)")
	// The inherited flag would keep only the last namespace, and so give every role there.
	create.Flags().StringArrayVarP(&namespaces, namespaceFlag, "n", nil, "the `NAME` of the namespace of a role; give one for each --role")
	accept(create, namespaceFlag)
	a.completeFlag(create, namespaceFlag, a.namespaceNames)
	create.MarkFlagsMutuallyExclusive("metrics", "principal", "role")
	list := listVerb(a, "token list", "List API tokens and join tokens", api.ListTokens, listing[api.Token]{
		header: "NAME CREATED EXPIRES PRINCIPAL ONLY ROLES",
		row: func(t api.Token) []string {
			return []string{t.Name, ago(t.CreatedAt), expiry(t.ExpiresAt), t.Principal, tokenUse(t), tokenRoles(t)}
		},
	}, func(l api.Tokens) []api.Token { return l.Tokens })
	revoke := a.online(&cobra.Command{
		Use:               "revoke NAME",
		Short:             "Revoke an API token or a join token",
		Example:           "  zero token revoke ci\n  zero token revoke join-3fa85f64",
		ValidArgsFunction: a.complete(a.tokenNames),
	}, func(ctx context.Context, args []string) error {
		return a.remove(ctx, api.RevokeToken, client.At(args[0]), removal{Name: args[0]}, "Revoked the token "+args[0])
	})
	return noun("token", "Create, list and revoke API tokens", create, list, revoke)
}

// tokenUse is the one thing that a token is for, if it is limited to one.
func tokenUse(token api.Token) string {
	switch {
	case token.Join:
		return "joining"
	case token.Metrics:
		return "metrics"
	}
	return ""
}

// tokenRoles says so of a token whose roles have all ended with their namespaces. An older control lists no roles at all.
func tokenRoles(token api.Token) string {
	if token.Roles != nil && len(token.Roles) == 0 && tokenUse(token) == "" && token.Principal == "" {
		return "none"
	}
	return api.DescribeRoles(token.Roles)
}

// pairRoles gives each role the namespace at its place. A single role may have several.
func pairRoles(roles, namespaces []string) (held []api.NamespaceRole, _ error) {
	for _, role := range roles {
		if !slices.Contains(api.AllRoles, api.Role(role)) {
			return nil, fmt.Errorf("--role takes viewer, operator, deployer or admin, not %q", role)
		}
	}
	switch admin := slices.Contains(roles, string(api.Admin)); {
	case len(roles) == 0 && len(namespaces) > 0:
		return nil, errors.New("-n needs a --role, such as deployer: without one the token would be an admin's, in the whole cluster")
	case admin && len(roles)+len(namespaces) > 1:
		return nil, errors.New("an admin may do everything in the whole cluster, so --role admin takes no -n and no other role")
	case admin:
		return []api.NamespaceRole{{Role: api.Admin}}, nil
	case len(roles) != len(namespaces) && (len(roles) != 1 || len(namespaces) == 0):
		return nil, errors.New("give each --role its namespace, as in --role deployer -n staging --role viewer -n shop")
	}
	for i, namespace := range namespaces {
		held = append(held, api.NamespaceRole{Role: api.Role(roles[i%len(roles)]), Namespace: namespace})
	}
	return held, nil
}
