package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// remove calls a route that deletes something at once.
func (a *app) remove(ctx context.Context, route api.Route[api.None, api.None], target client.Target, what removal, sentence string) error {
	_, err := client.Get(ctx, a.control, route, target)
	if err == nil {
		what.Deleted = true
		a.result(what, "%s.", sentence)
	}
	return err
}

func (a *app) namespaces() *cobra.Command {
	create := a.online(&cobra.Command{
		Use:     "create NAME",
		Short:   "Create a namespace",
		Example: "  zero namespace create games",
	}, func(ctx context.Context, args []string) error {
		created, err := client.Call(ctx, a.control, api.CreateNamespace, client.At(), api.NewNamespace{Name: args[0]})
		if err == nil {
			a.result(created, "Created the namespace %s.", created.Name)
		}
		return err
	})
	list := listVerb(a, "namespace", "List namespaces", api.ListNamespaces, listing[api.Namespace]{
		header: "NAME WORKLOADS SECRETS VOLUMES CREATED",
		row: func(n api.Namespace) []string {
			return []string{n.Name, strconv.Itoa(n.Workloads), strconv.Itoa(n.Secrets), strconv.Itoa(n.Volumes), ago(n.CreatedAt)}
		},
	}, func(l api.Namespaces) []api.Namespace { return l.Namespaces })
	remove := a.online(&cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete an empty namespace",
		Example:           "  zero namespace delete games",
		ValidArgsFunction: a.complete(a.namespaceNames),
	}, func(ctx context.Context, args []string) error {
		return a.remove(ctx, api.DeleteNamespace, client.At(args[0]), removal{Name: args[0]}, "Deleted the namespace "+args[0])
	})
	return noun("namespace", "Create, list and delete namespaces", create, list, remove)
}

// listVerb lists something that no namespace owns.
func listVerb[List, Item any](a *app, parent, short string, route api.Route[api.None, List], table listing[Item], items func(List) []Item) *cobra.Command {
	return a.online(&cobra.Command{Use: "list", Short: short, Example: "  zero " + parent + " list"}, func(ctx context.Context, _ []string) error {
		list, err := client.Get(ctx, a.control, route, client.At())
		if err == nil {
			table.print(a, list, items(list))
		}
		return err
	})
}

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
		created, err := client.Call(ctx, a.control, api.CreateToken, client.At(), api.NewToken{Name: args[0], TTLSeconds: ttl.seconds(), Principal: principal, Metrics: metrics})
		if err == nil {
			a.result(created, "%s", created.Token)
			a.note(plain, `It is not shown again, and expires at %s. It goes into a copy of client.json, as "token".`, timestamp(created.ExpiresAt))
		}
		return err
	})
	create.Flags().Var(&ttl, "ttl", "how long it lasts, such as 12h or 30d (default: 90d)")
	create.Flags().BoolVar(&metrics, "metrics", false, "let it read metrics, and nothing else")
	create.Flags().StringVar(&principal, "principal", "", "limit it to what the principal of the workload `NAMESPACE/NAME` may do")
	list := listVerb(a, "token", "List API tokens", api.ListTokens, listing[api.Token]{
		header: "NAME CREATED EXPIRES PRINCIPAL ONLY",
		row: func(t api.Token) []string {
			return []string{t.Name, ago(t.CreatedAt), expiry(t.ExpiresAt), t.Principal, map[bool]string{true: "metrics"}[t.Metrics]}
		},
	}, func(l api.Tokens) []api.Token { return l.Tokens })
	revoke := a.online(&cobra.Command{
		Use:               "revoke NAME",
		Short:             "Revoke an API token",
		Example:           "  zero token revoke ci",
		ValidArgsFunction: a.complete(a.tokenNames),
	}, func(ctx context.Context, args []string) error {
		return a.remove(ctx, api.RevokeToken, client.At(args[0]), removal{Name: args[0]}, "Revoked the token "+args[0])
	})
	return noun("token", "Create, list and revoke API tokens", create, list, revoke)
}

func expiry(at time.Time) string {
	switch {
	case at.IsZero():
		return "never"
	case at.Before(time.Now()):
		return "expired " + ago(at)
	}
	return fromNow(at)
}

func (a *app) node() *cobra.Command {
	list := listVerb(a, "node", "List nodes", api.ListNodes, listing[api.Node]{
		header: "NAME STATE ADDRESS PODS RESERVED-MIB CPUS ARCHITECTURE AGENT LABELS NOTE",
		empty:  "No node has joined. `zero node join-token` makes the token that `zero install --join` needs.",
		row:    nodeRow,
	}, func(l api.Nodes) []api.Node { return l.Nodes })
	var ttl duration
	var standby bool
	join := a.online(&cobra.Command{
		Use:   "join-token",
		Short: "Create a token with which nodes join",
		Example: `  zero node join-token
  zero node join-token --ttl 10m`,
	}, func(ctx context.Context, _ []string) error {
		created, err := client.Call(ctx, a.control, api.CreateJoinToken, client.At(), api.NewJoinToken{Control: standby, TTLSeconds: ttl.seconds()})
		if err == nil {
			a.result(created, "%s", created.Token)
			a.note(plain, "Until %s, a machine joins with:", timestamp(created.ExpiresAt))
			a.note(plain, "  sudo %s", created.Command)
			if token, _ := link.ParseToken(created.Token); strings.HasPrefix(token.URL, "https://127.") {
				a.note(yellow, "Control's address is %s, which no other machine reaches; start `zero control` with --listen or --advertise.", token.URL)
			}
		}
		return err
	})
	join.Flags().Var(&ttl, "ttl", "how long it lasts, such as 10m or 2d (default: 1h)")
	join.Flags().BoolVar(&standby, "control", false, "make it for one standby control process instead")
	return noun("node", "List, label, drain and forget nodes, and let new ones join", list, a.nodeLabel(), a.nodeDrain(), a.nodeUndrain(), a.nodeForget(), join, a.nodeControls())
}

func nodeRow(node api.Node) []string {
	host, address := node.Host, ""
	if node.PublicAddress.IsValid() {
		address = node.PublicAddress.String()
	}
	labels := each(slices.Sorted(maps.Keys(node.Labels)), func(name string) string { return name + "=" + node.Labels[name] })
	return []string{
		node.Name, string(node.State), address, fmt.Sprintf("%d/%d", node.Pods, host.MaxPods), fmt.Sprintf("%d/%d", node.ReservedMemoryMiB, host.MemoryMiB),
		strconv.Itoa(host.CPUs), host.Architecture, host.AgentVersion, strings.Join(labels, ","), joined("; ", node.Reason, strings.Join(host.Warnings, "; ")),
	}
}
