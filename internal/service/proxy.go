package service

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/proxy"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/internal/install"
)

// RestartProxyCommand is zero restart-proxy.
func RestartProxyCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "restart-proxy", Short: "Replace this node's proxy of host names; open connections go on", Args: cobra.NoArgs,
		Example: "  sudo zero restart-proxy\n  sudo zero restart-proxy --dir .zero/node",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if os.Geteuid() != 0 {
				return errors.New("only root can restart the proxy; run it with sudo")
			}
			if _, err := os.Stat(dir); err != nil {
				return fmt.Errorf("there is no node in %s; give the agent's --dir, which is .zero/node under zero dev", dir)
			}
			layout, err := host.NewLayout(dir)
			if err != nil {
				return err
			}
			if err := proxy.Restart(cmd.Context(), layout); err != nil {
				return err
			}
			cli.DialogOf(cmd.Context()).Note("A new proxy takes connections, and the old one exits once its own have ended.")
			return nil
		},
	}
	cmd.Flags().StringVar(&dir, "dir", install.NodeDir, "the `DIR` of the node")
	return cmd
}
