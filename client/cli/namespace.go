package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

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
	list := listVerb(a, "namespace list", "List namespaces, with their use and caps", api.ListNamespaces, listing[api.Namespace]{
		header: "NAME WORKLOADS SECRETS VOLUMES UNITS MEMORY DISK CREATED",
		row: func(n api.Namespace) []string {
			return []string{n.Name, strconv.Itoa(n.Workloads), strconv.Itoa(n.Secrets), strconv.Itoa(n.Volumes),
				ofCap(n.Use.Units, n.Caps.Units, strconv.Itoa), ofCap(n.Use.MemoryMiB, n.Caps.MemoryMiB, capSize),
				ofCap(n.Use.DiskMiB, n.Caps.DiskMiB, capSize), ago(n.CreatedAt)}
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
	return noun("namespace", "Create, list, cap and delete namespaces", create, list, a.namespaceSet(), remove)
}
