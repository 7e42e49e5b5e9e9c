package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) grant() *cobra.Command {
	identity := a.online(&cobra.Command{
		Use:     "identity",
		Short:   "Print the identity by which another cluster's grant names this one",
		Example: "  zero grant identity",
	}, func(ctx context.Context, _ []string) error {
		list, err := client.Get(ctx, a.control, api.ListGrants, a.at())
		if err == nil {
			a.result(map[string]string{"cluster": list.Cluster}, "%s", list.Cluster)
		}
		return err
	})
	return noun("grant", "Let a workload of one cluster reach a port in another", identity, a.grantCreate(), a.grantAccept(),
		a.grantList(), a.grantRevoke())
}

func (a *app) grantCreate() *cobra.Command {
	var in api.NewGrant
	var to string
	var ttl duration
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Let one workload of another cluster reach one port, and print the offer that it accepts",
		Example: `  zero grant create for-shop --workload db --port sql --to IDENTITY/default/shop
  zero grant create for-audit --workload db --port sql --to IDENTITY/default/audit --ttl 7d --node n1 --address 203.0.113.7:7445`,
	}
	flags := cmd.Flags()
	flags.StringVar(&in.Workload, "workload", "", "the `NAME` of the workload that is reached")
	flags.StringVar(&in.Port, "port", "", "the name or number of its `PORT`")
	flags.StringVar(&to, "to", "", "the caller, as `IDENTITY/NAMESPACE/WORKLOAD`")
	flags.Var(&ttl, "ttl", "how long it lasts, such as 12h or 30d (default: until it is revoked)")
	flags.StringArrayVar(&in.Nodes, "node", nil, "the `NAME` of a gateway node; repeat it for more (default: up to three)")
	flags.StringArrayVar(&in.Addresses, "address", nil,
		"a `HOST:PORT` that leads to a gateway's port 7445; repeat it for more (default: their public addresses)")
	return a.namespaced(cmd, func(ctx context.Context, args []string) error {
		parts := strings.Split(to, "/")
		if in.Workload == "" || in.Port == "" || len(parts) != 3 {
			return usageError(cmd, "give --workload, --port and --to IDENTITY/NAMESPACE/WORKLOAD, "+
				"where IDENTITY is what `zero grant identity` prints in the caller's cluster")
		}
		in.Name, in.TTLSeconds, in.To = args[0], ttl.seconds(), api.GrantParty{Cluster: parts[0], Namespace: parts[1], Workload: parts[2]}
		created, err := client.Call(ctx, a.control, api.CreateGrant, a.at(), in)
		if err == nil {
			a.result(created, "%s", created.Offer)
			a.note(plain, "That offer is no secret. The other cluster takes it with `zero grant accept NAME OFFER -n %s`, "+
				"and must reach %s.",
				created.Caller.Namespace, strings.Join(created.Addresses, " or "))
		}
		return err
	})
}

func (a *app) grantAccept() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use:     "accept NAME OFFER",
		Short:   "Accept another cluster's grant under the name that the caller will dial",
		Example: "  zero grant accept billing zero-grant-1.eyJpZCI6",
	}, func(ctx context.Context, args []string) error {
		g, err := client.Call(ctx, a.control, api.AcceptGrant, a.at(args[0]), api.GrantAcceptance{Offer: args[1]})
		if err == nil {
			a.result(g, "Accepted the grant %s to %s/%s of the cluster %s.", g.Name, g.Owner.Namespace, g.Owner.Workload, g.Owner.Cluster)
			a.note(plain, `With {"grant": %q} in its connects, %s reaches it at %[1]s:%[3]d.`, g.Name, g.Caller.Workload, g.Port)
		}
		return err
	})
}

func (a *app) grantList() *cobra.Command {
	table := listing[api.Grant]{header: "NAME STATE CALLER REACHES PORT EXPIRES GATEWAYS REASON",
		empty: "There are no grants; see `zero grant --help`.", row: grantRow}
	return a.namespaced(&cobra.Command{Use: "list", Short: "List the grants that were given or accepted", Example: "  zero grant list"},
		func(ctx context.Context, _ []string) error {
			return showList(ctx, a, api.ListGrants, a.at(), table, func(l api.Grants) []api.Grant { return l.Grants })
		})
}

func grantRow(g api.Grant) []string {
	far := func(party api.GrantParty) string {
		return fmt.Sprintf("%.8s/%s/%s", party.Cluster, party.Namespace, party.Workload)
	}
	caller, owner := far(g.Caller), g.Owner.Workload
	if g.Accepted {
		caller, owner = g.Caller.Workload, far(g.Owner)
	}
	return []string{g.Name, g.State, caller, owner, strconv.Itoa(g.Port), expiry(g.ExpiresAt), strings.Join(g.Addresses, ","), g.Reason}
}

func (a *app) grantRevoke() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use:     "revoke NAME",
		Short:   "Remove a grant that was given or accepted, and cut its connections",
		Example: "  zero grant revoke for-shop",
		ValidArgsFunction: a.complete(func(ctx context.Context, _ []string) []string {
			return each(answerOrEmpty(ctx, a, api.ListGrants, a.at()).Grants, func(g api.Grant) string { return g.Name })
		}),
	}, func(ctx context.Context, args []string) error {
		revoked, err := client.Get(ctx, a.control, api.RevokeGrant, a.at(args[0]))
		if err != nil {
			return err
		}
		a.result(revoked, "Revoked the grant %s.", revoked.Name)
		for _, node := range revoked.Away {
			a.note(yellow, "The node %s is not connected, and honours the grant until it is.", node)
		}
		return nil
	})
}
