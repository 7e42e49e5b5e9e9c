package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/zero/zero/schemas/spec"
)

// knownCluster is what the verbs for logins print under --json. It has no token.
type knownCluster struct {
	Name      string `json:"name"`
	URL       string `json:"url"`
	Namespace string `json:"namespace,omitzero"`
	// Current is set if a command here, with no flag, goes to this cluster.
	Current bool `json:"current"`
}

type knownClusters struct {
	Clusters []knownCluster `json:"clusters"`
}

func (a *app) describeCluster(c config) knownCluster {
	inForce, _ := a.chooseConfig()
	return knownCluster{Name: c.name, URL: c.URL, Namespace: c.Namespace, Current: inForce.name == c.name}
}

func (a *app) clusters() *cobra.Command {
	return noun("cluster", "List and choose the clusters that you have logged in to", a.clusterList(), a.clusterUse())
}

func (a *app) clusterList() *cobra.Command {
	return a.offline(&cobra.Command{
		Use: "list", Short: "List the clusters that you have logged in to", Example: "  zero cluster list",
	}, func(context.Context, []string) error {
		names, err := clusterNames()
		if err != nil {
			return err
		}
		var all knownClusters
		for _, name := range names {
			found, err := readCluster(name)
			if err != nil {
				return err
			}
			all.Clusters = append(all.Clusters, a.describeCluster(found))
		}
		listing[knownCluster]{
			header: "NAME ADDRESS NAMESPACE CURRENT", empty: "You have not logged in to any cluster; see `zero login --help`.",
			row: func(c knownCluster) []string {
				if c.Current {
					return []string{c.Name, c.URL, c.Namespace, "yes"}
				}
				return []string{c.Name, c.URL, c.Namespace, ""}
			},
		}.print(a, all, all.Clusters)
		return nil
	})
}

func (a *app) clusterUse() *cobra.Command {
	cmd := a.offline(&cobra.Command{
		Use: "use NAME", Short: "Choose the cluster that commands go to, and with -n its default namespace",
		Example: "  zero cluster use staging\n  zero cluster use prod -n shop", ValidArgsFunction: completeCluster,
	}, func(_ context.Context, args []string) error {
		chosen, err := readCluster(args[0])
		if err != nil {
			return err
		}
		if a.givenNamespace != "" {
			if err := spec.CheckName(a.givenNamespace); err != nil {
				return err
			}
			chosen.Namespace = a.givenNamespace
			if err := saveCluster(chosen); err != nil {
				return err
			}
		}
		return a.useCluster(chosen)
	})
	accept(cmd, namespaceFlag)
	return cmd
}

// useCluster makes a cluster the current one, and says so if something here comes before it.
func (a *app) useCluster(chosen config) error {
	if err := setCurrentCluster(chosen.name); err != nil {
		return err
	}
	shown := a.describeCluster(chosen)
	a.result(shown, "The current cluster is %s, at %s%s.", shown.Name, shown.URL, prefixed(", with the namespace ", shown.Namespace))
	if inForce, err := a.chooseConfig(); err != nil {
		a.note(yellow, "Here, a command without --cluster fails: %v", err)
	} else if !shown.Current {
		a.note(yellow, "Here, ZERO_CONFIG, ZERO_CLUSTER or %s comes first and leads to %s; add --cluster %s to a command.",
			localConfig, inForce.path, chosen.name)
	}
	return nil
}

func completeCluster(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	names, _ := clusterNames()
	return names, cobra.ShellCompDirectiveNoFileComp
}
