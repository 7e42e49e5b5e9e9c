package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// caller is what whoami prints under --json.
type caller struct {
	api.Identity
	Cluster   string `json:"cluster"`
	URL       string `json:"url"`
	Config    string `json:"config"`
	Namespace string `json:"namespace"`
}

func (a *app) whoami() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "whoami", Short: "Show which cluster commands go to, with which token and roles", Example: "  zero whoami",
	}, func(ctx context.Context, _ []string) error {
		who, err := client.Get(ctx, a.control, api.WhoAmI, client.At())
		if err != nil {
			return err
		}
		if a.json {
			a.out.document(caller{who, a.config.label(), a.config.URL, a.config.path, a.namespace()})
			return nil
		}
		a.out.say(bold, "Cluster:   %s", a.config.label())
		a.out.say(plain, "Address:   %s", a.config.URL)
		a.out.say(plain, "Config:    %s", a.config.path)
		a.out.say(plain, "Namespace: %s", a.namespace())
		a.out.say(plain, "Token:     %s", who.Name)
		a.out.say(plain, "Roles:     %s", rolesOf(who))
		if !who.ExpiresAt.IsZero() {
			a.out.say(plain, "Expires:   %s", timestamp(who.ExpiresAt))
		}
		return nil
	})
}

func rolesOf(who api.Identity) string {
	switch who.Kind {
	case api.TokenForMetrics:
		return "none; it only reads metrics"
	case api.TokenForPrincipal:
		return "those of the principal of " + who.Principal
	default:
		return cmp.Or(api.DescribeRoles(who.Roles), "none, since its namespaces were deleted")
	}
}

// startingNamespace is the default namespace of a new login: that of the login which it replaces, or else that of its first role.
func startingNamespace(who api.Identity, earlier string) string {
	if who.Kind == api.TokenForPrincipal {
		namespace, _, _ := strings.Cut(who.Principal, "/")
		return namespace
	}
	if who.Has(api.Viewer, earlier) || len(who.Roles) == 0 {
		return earlier
	}
	return who.Roles[0].Namespace
}
