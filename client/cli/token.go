package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) token() *cobra.Command {
	var ttl duration
	var metrics bool
	var principal string
	create := a.online(&cobra.Command{
		Use:   "create NAME",
		Short: "Create an API token, and print it this once",
		Example: `  zero token create ci
  zero token create laptop --ttl 30d
  zero token create lobby --principal games/matchmaker`,
	}, func(ctx context.Context, args []string) error {
		created, err := client.Call(ctx, a.control, api.CreateToken, client.At(),
			api.NewToken{Name: args[0], TTLSeconds: ttl.seconds(), Principal: principal, Metrics: metrics})
		if err == nil {
			a.result(created, "%s", created.Token)
			a.note(plain, `It is not shown again, and expires at %s. It goes into a copy of client.json, as "token".`,
				timestamp(created.ExpiresAt))
		}
		return err
	})
	create.Flags().Var(&ttl, "ttl", "how long it lasts, such as 12h or 30d (default: 90d)")
	create.Flags().BoolVar(&metrics, "metrics", false, "let it read metrics, and nothing else")
	create.Flags().StringVar(&principal, "principal", "", "limit it to what the principal of the workload `NAMESPACE/NAME` may do")
	create.MarkFlagsMutuallyExclusive("metrics", "principal")
	list := listVerb(a, "token list", "List API tokens and join tokens", api.ListTokens, listing[api.Token]{
		header: "NAME CREATED EXPIRES PRINCIPAL ONLY",
		row: func(t api.Token) []string {
			return []string{t.Name, ago(t.CreatedAt), expiry(t.ExpiresAt), t.Principal, tokenUse(t)}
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
