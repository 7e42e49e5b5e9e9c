package setup

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/zero/zero/agent/doctor"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/service"
)

func doctorCommand() *cobra.Command {
	s := newSetup()
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check that this machine can be a node, and say how to fix what fails", Args: cobra.NoArgs,
		Long: "Check that this machine can be a node, and say how to fix what fails.\nIt takes the flags of zero install, " +
			"and on an installed machine starts from the saved ones.",
		Example: "  sudo zero doctor\n  sudo zero doctor --listen :8443",
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if err := s.resolve(); err != nil {
				return err
			}
			findings, err := s.examine(ctx)
			if err != nil {
				return err
			}
			cli.DialogOf(ctx).Result(map[string]doctor.Findings{"checks": findings}, findingLines(findings)...)
			if failures := findings.Failures(); failures > 0 {
				return fmt.Errorf("%d of %d checks failed", failures, len(findings))
			}
			return nil
		},
	}
	s.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&s.node.Dir, "dir", install.NodeDir, "the node's `DIR`")
	return cmd
}

func (s *setup) examine(ctx context.Context) (doctor.Findings, error) {
	network := doctor.Network{PortRange: s.node.PortRange, MeshAddress: s.node.MeshAddress, Listen: map[string]string{}}
	listens := []*pflag.Flag{s.agentFlags.Lookup(service.NodeMetricsFlag)}
	if s.hasControl {
		network.Control = s.control.Listen
		network.Ranges, listens = service.NewRanges(s.control),
			append(listens, s.controlFlags.Lookup("listen"), s.controlFlags.Lookup(service.ControlMetricsFlag))
	}
	for _, flag := range listens {
		if address := flag.Value.String(); address != "" && !s.alreadyUsesPort(flag.Name, address) {
			network.Listen["--"+flag.Name] = address
		}
	}
	return doctor.Examine(ctx, doctor.Plans{Dir: s.node.Dir, OCIRuntime: s.node.OCIRuntime, Network: network})
}

// alreadyUsesPort reports whether an installed service has been given the same port by that flag.
func (s *setup) alreadyUsesPort(name, address string) bool {
	_, port, _ := net.SplitHostPort(address)
	return s.saved != nil && install.IsInstalled() &&
		slices.ContainsFunc(slices.Concat(s.saved.ControlFlags, s.saved.AgentFlags), func(arg string) bool {
			return strings.HasPrefix(arg, "--"+name+"=") && strings.HasSuffix(arg, ":"+port)
		})
}

func findingLines(findings doctor.Findings) (lines []string) {
	for _, finding := range findings {
		head := fmt.Sprintf("%-9s  %-16s  ", finding.Outcome, finding.Check)
		for line := range strings.SplitSeq(finding.Detail, "\n") {
			lines, head = append(lines, head+line), strings.Repeat(" ", len(head))
		}
	}
	return lines
}
