package service

import (
	"github.com/spf13/cobra"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/agent/bridge"
	"github.com/zero/zero/agent/keeper"
	"github.com/zero/zero/agent/proxy"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/internal/gcpace"
	"github.com/zero/zero/internal/systemd"
	"github.com/zero/zero/volumes/disk"
)

// These verbs are for Zero and systemd to run.

// KeeperCommand is zero keeper.
func KeeperCommand() *cobra.Command {
	return &cobra.Command{
		Use: "keeper DIR", Short: "Keep a node's logs, DNS and mesh going while its agent is away", Args: cobra.ExactArgs(1), Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error { return keeper.Run(cmd.Context(), keeper.Dir(args[0])) },
	}
}

// ProxyCommand is zero proxy.
func ProxyCommand() *cobra.Command {
	var options proxy.Options
	cmd := &cobra.Command{
		Use: "proxy", Short: "Serve the cluster's host names on the sockets that an agent passes", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			gcpace.Start()
			return proxy.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Dir, "dir", "", "the `DIR` of the node's proxies")
	flags.IntVar(&options.User, "user", 0, "the `ID` of its user and group")
	flags.IntVar(&options.Listeners, "listeners", 0, "the `NUMBER` of listening sockets that it inherits")
	flags.Var((*ranges)(&options.TrustedProxies), "trusted-proxy", "a `CIDR` whose forwarding headers are believed")
	return cmd
}

// BridgeCommand is zero agones-bridge.
func BridgeCommand() *cobra.Command {
	var options bridge.Options
	cmd := &cobra.Command{
		Use: bridge.Verb, Short: "Serve Agones' SDK to the pods that an agent passes", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error { return bridge.Run(cmd.Context(), options) },
	}
	cmd.Flags().StringVar(&options.Root, "root", "", "an empty `DIR`, which becomes its root")
	cmd.Flags().IntVar(&options.User, "user", 0, "the `ID` of its user and group")
	return cmd
}

// HostShutdownCommand takes the agent's flags.
func HostShutdownCommand() *cobra.Command {
	var config agent.Config
	cmd := &cobra.Command{
		Use: "host-shutdown", Short: "Stop the node's pods, if the machine is shutting down", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			systemd.LogToJournal("zero-pods")
			manager, err := systemd.Connect(ctx)
			if err != nil {
				return err
			}
			defer manager.Close()
			if stopping, err := manager.HostIsStopping(ctx); !stopping {
				return err
			}
			cli.DialogOf(ctx).Note("Stopping the pods")
			return agent.Shutdown(ctx, config)
		},
	}
	cmd.Flags().AddFlagSet(AgentCommand(&config).Flags())
	return cmd
}

// ThawCommand is zero thaw.
func ThawCommand() *cobra.Command {
	return &cobra.Command{
		Use: "thaw", Short: "Thaw a volume if the agent dies during a snapshot", Args: cobra.NoArgs, Hidden: true,
		RunE: func(*cobra.Command, []string) error { return disk.ThawAfterParent() },
	}
}
