// Package service turns command lines into running services: control, the agent and the helpers that they start.
package service

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/client"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/control"
	"github.com/zero/zero/control/feed"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/gcpace"
	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/systemd"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/mirrors"
)

// JoinVariable carries a join token out of sight of the process list.
const JoinVariable = "ZERO_JOIN"

// ControlCommand is zero control. Its flags fill the configuration.
func ControlCommand(config *control.Config) *cobra.Command {
	config.Version, config.FetchKey = cli.Version, client.FetchKey
	cmd := &cobra.Command{
		Use: "control", Short: "Run the control service", Args: cobra.NoArgs,
		Example: "  zero control --dir /var/lib/zero/control --listen 192.0.2.1:7443\n" +
			`  zero control --store postgres://zero@db/zero --listen 192.0.2.2:7443 --join "$(zero node join-token --control)"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config.JoinToken = cmp.Or(config.JoinToken, os.Getenv(JoinVariable))
			err := CheckSubnets(*config)
			if err != nil {
				return err
			}
			config.Serving, err = whileServing(cmd, ControlMetricsFlag)
			if err != nil {
				return err
			}
			gcpace.Start()
			config.Store = cli.StoreURL(config.Store)
			config.RemoteAuthorities = true
			return control.Run(cmd.Context(), *config)
		},
	}
	flags := cmd.Flags()
	flags.AddFlagSet(cli.StoreFlags(&config.Dir, &config.Store, &config.KeyFile))
	flags.StringVar(&config.JoinToken, "join", "", "the `TOKEN` with which a standby fetches the secrets' key, the first time (default: $"+
		JoinVariable+")")
	flags.StringVar(&config.Listen, "listen", "127.0.0.1:7443", "the `HOST:PORT` of the API")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` that nodes and clients dial (default: the listen address)")
	flags.AddFlagSet(ClusterFlags(config))
	return cmd
}

// ClusterFlags are those of control that zero dev has too.
func ClusterFlags(config *control.Config) *pflag.FlagSet {
	flags := metricsFlag(ControlMetricsFlag, "control's")
	flags.TextVar(&config.Subnet, "subnet", netip.Prefix{}, fmt.Sprintf("the `CIDR` of all pods, fixed at the first start (default %s)",
		control.DefaultSubnet))
	flags.TextVar(&config.ServiceSubnet, "service-subnet", netip.Prefix{},
		fmt.Sprintf("the `CIDR` of workloads' stable addresses, fixed at the first start (default %s)", control.DefaultServiceSubnet))
	// These let tests wait less.
	for name, value := range map[string]*time.Duration{
		"certificate-lifetime": &config.CertificateLifetime, "silent-after": &config.SilentAfter, "abandoned-after": &config.AbandonedAfter,
		"min-uptime": &config.MinUptime, "alert-delay": &config.AlertDelay,
	} {
		flags.DurationVar(value, name, 0, "")
		flags.Lookup(name).Hidden = true
	}
	flags.IntVar(&config.KeepEvents, "keep-events", state.KeepEvents,
		"the `NUMBER` of each workload's newest events that are kept, for 7 days at most")
	flags.Var((*ranges)(&config.WebhookTargets), "allow-webhooks-to",
		"a `CIDR` that webhooks and alerts may reach though it is not public; repeat it for more")
	flags.DurationVar(&config.PodTokenLifetime, "pod-token-life", feed.PodTokenLifetime,
		"how long a principal's token lasts; it is replaced after a third of that")
	return flags
}

// NewRanges gives the subnets of a cluster that has yet to start, or nil.
func NewRanges(config control.Config) *link.Ranges {
	if _, err := os.Stat(filepath.Join(config.Dir, control.ClientFile)); err == nil {
		return nil
	}
	return &link.Ranges{Pods: cmp.Or(config.Subnet, control.DefaultSubnet),
		Services: cmp.Or(config.ServiceSubnet, control.DefaultServiceSubnet)}
}

// CheckSubnets refuses, while they can still be chosen, subnets that this machine routes elsewhere.
func CheckSubnets(config control.Config) error {
	ranges := NewRanges(config)
	if ranges == nil {
		return nil
	}
	if clash, ok := errors.AsType[*nft.RangeConflict](nft.CheckRanges(*ranges, ranges.Pods)); ok {
		return clash
	}
	return nil // control says what else is wrong with them
}

// AgentCommand is zero agent. Its flags fill the configuration.
func AgentCommand(config *agent.Config) *cobra.Command {
	config.Version = cli.Version
	cmd := &cobra.Command{
		Use: "agent", Short: "Run a node's agent; its pods go on when it exits", Args: cobra.NoArgs,
		Example: `  sudo zero agent --join "$(zero node join-token)"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config.Name, config.JoinToken = cmp.Or(config.Name, HostName()), cmp.Or(config.JoinToken, os.Getenv(JoinVariable))
			if err := CheckHostPaths(*config); err != nil {
				return err
			}
			var err error
			config.Mirrors, err = mirrors.FromEnvironment()
			if err != nil {
				return err
			}
			config.Serving, err = whileServing(cmd, NodeMetricsFlag)
			if err != nil {
				return err
			}
			config.Service = systemd.IsService()
			gcpace.Start()
			if saved, _ := install.Load(); saved != nil && config.Dir == install.NodeDir { // the agent works without them
				config.ControlPort = saved.ControlPort()
			}
			return agent.Run(cmd.Context(), *config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Dir, "dir", install.NodeDir, "the `DIR` of the node's identity, images, logs and journal")
	flags.StringVar(&config.JoinToken, "join", "", "the `TOKEN` with which the node joins, the first time (default: $"+JoinVariable+")")
	flags.StringVar(&config.Name, "name", "", "the `NAME` under which it joins (default: the host's)")
	flags.StringToStringVar(&config.Labels, "label", nil, "a `NAME=VALUE` that it has when it joins; repeat it for more")
	flags.TextVar(&config.MeshAddress, "mesh-address", netip.Addr{},
		"the `ADDRESS` at which other nodes reach it (default: its own towards control)")
	flags.AddFlagSet(NodeFlags(config))
	return cmd
}

// HostName is the node's default name.
func HostName() string {
	hostname, _ := os.Hostname()
	short, _, _ := strings.Cut(strings.ToLower(hostname), ".")
	return short
}

// NodeFlags are those of the agent that zero dev has too.
func NodeFlags(config *agent.Config) *pflag.FlagSet {
	flags := metricsFlag(NodeMetricsFlag, "the agent's and its pods'")
	flags.StringVar(&config.OCIRuntime, "oci-runtime", "", "the `PATH` of runc or crun (default: crun where it works, else runc)")
	flags.StringArrayVar(&config.HostPaths, "allow-host-path", nil, "a `PATH` that daemons may mount read-only; repeat it for more")
	flags.DurationVar(&config.KeepUnusedImages, "keep-unused-images", 24*time.Hour, "how long an image that no pod uses stays on the node")
	flags.TextVar(&config.PublicAddress, "public-address", netip.Addr{},
		"the `ADDRESS` at which clients reach its public ports (default: the mesh address, if that is IPv4)")
	flags.Var((*ranges)(&config.TrustedProxies), "trusted-proxy",
		"a `CIDR` of load balancers whose X-Forwarded-For and X-Forwarded-Proto are believed; repeat it for more")
	config.PortRange = api.PortRange{First: 20000, Last: 29999}
	flags.Var((*portRange)(&config.PortRange), "port-range", "the `FIRST-LAST` of the public ports that its units lease")
	return flags
}

// CheckHostPaths refuses an --allow-host-path that is not absolute.
func CheckHostPaths(config agent.Config) error {
	for _, path := range config.HostPaths {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("--allow-host-path takes an absolute path, not %q", path)
		}
	}
	return nil
}
