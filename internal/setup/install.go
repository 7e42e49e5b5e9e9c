package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/agent/doctor"
	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/client"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/service"
	"github.com/zero/zero/internal/systemd"
	"github.com/zero/zero/schemas/api"
)

// installed is what install prints under --json.
type installed struct {
	Version string `json:"version"`
	// URL and Join are set on control's machine.
	URL    string          `json:"url,omitzero"`
	Join   api.JoinToken   `json:"join,omitzero"`
	Checks doctor.Findings `json:"checks"`
}

func installCommand() *cobra.Command {
	s := newSetup()
	cmd := &cobra.Command{
		Use: "install", Short: "Make this machine a cluster's first node, or with --join one more", Args: cobra.NoArgs,
		Long: `Check the machine, set up control and an agent as systemd services, and wait until they are ready.
With --join, set up an agent alone. Flags are saved: running it again changes only those that are given, and stops no pod.`,
		Example: "  sudo zero install\n  sudo zero install --join TOKEN --label zone=b --public-address 203.0.113.7",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.takeToken(); err != nil {
				return err
			}
			return s.onMachine(cmd.Context(), s.install)
		},
	}
	s.addFlags(cmd.Flags())
	cmd.Flags().StringSliceVar(&s.unset, "unset", nil, "the `NAME` of a saved flag to forget")
	cmd.Flags().StringVar(&s.restoreFrom, "restore", "", "the `URL` of a backup target, whose cluster this machine brings back")
	s.restoreFlags.AddTo(cmd)
	return cmd
}

// takeToken refuses an empty token, with which a machine that was meant to join would start a cluster.
func (s *setup) takeToken() error {
	token, exported := os.LookupEnv(service.JoinVariable)
	s.node.JoinToken = cmp.Or(s.node.JoinToken, token)
	if s.node.JoinToken == "" && (exported || s.joinFlags.Changed("join")) {
		return fmt.Errorf("--join or $%s is empty: give it what zero node join-token prints on control's machine", service.JoinVariable)
	}
	return nil
}

func (s *setup) checkRestore() error {
	switch {
	case s.restoreFrom == "" && s.restoreFlags.Given():
		return errors.New("--backup and --recovery-key-file go with --restore URL")
	case s.restoreFrom != "" && !s.hasControl:
		return errors.New("--restore is for the machine that runs control: restore there, and then join this one to it")
	case s.restoreFrom != "" && s.saved != nil:
		return errors.New("this machine has been installed, and a restore overwrites nothing: leave --restore out to finish an " +
			"install that has restored already, or run zero uninstall --purge first")
	case isHiddenFromControl(s.restoreFrom):
		return fmt.Errorf("control's service cannot see %s, so it could restore no volume: move or mount that under /mnt", s.restoreFrom)
	case s.restoreFrom != "" && isHiddenFromControl(s.control.KeyFile):
		return fmt.Errorf("control's service cannot see %s: name a --key-file in another place, such as /etc", s.control.KeyFile)
	}
	return nil
}

func (s *setup) restoreCluster(ctx context.Context, dialog cli.Dialog) error {
	files := cli.ControlFiles{Dir: install.ControlDir, Store: s.control.Store, KeyFile: s.control.KeyFile}
	if _, err := dialog.RestoreCluster(ctx, files, s.restoreFrom, s.restoreFlags); err != nil || files.KeyFile == "" {
		return err
	}
	return install.GiveToControl(ctx, files.KeyFile) // systemd gives it only the files in its directory
}

// isHiddenFromControl reports whether ProtectHome= or PrivateTmp=, in control's unit, hides a path.
func isHiddenFromControl(path string) bool {
	return slices.ContainsFunc([]string{"/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"}, func(hidden string) bool {
		return strings.HasPrefix(filepath.Clean(path)+"/", hidden)
	})
}

func (s *setup) onMachine(ctx context.Context, work func(context.Context, *install.Machine, cli.Dialog) error) error {
	machine, err := install.Open(ctx)
	if err != nil {
		return err
	}
	defer machine.Close()
	if err := s.resolve(); err != nil {
		return err
	}
	return work(ctx, machine, cli.DialogOf(ctx))
}

func (s *setup) install(ctx context.Context, machine *install.Machine, dialog cli.Dialog) error {
	if err := s.checkRestore(); err != nil {
		return err
	}
	own, _ := host.Addresses(ctx, "127.0.0.1")
	settings, err := s.settings(cmp.Or(s.node.MeshAddress, own).String())
	if err != nil {
		return err
	}
	result := installed{Version: cli.Version}
	result.Checks, err = s.examine(ctx)
	if err != nil {
		return err
	}
	warnings := findingLines(slices.DeleteFunc(slices.Clone(result.Checks), func(f doctor.Finding) bool { return f.Outcome == doctor.OK }))
	if result.Checks.Failures() > 0 {
		return fmt.Errorf("this machine has failed its checks, and nothing was changed:\n%s", strings.Join(warnings, "\n"))
	}
	for _, line := range append([]string{"The machine has passed its checks."}, warnings...) {
		dialog.Note("%s", line)
	}
	if err := install.MakeStateDir(); err != nil {
		return err
	}
	if s.restoreFrom != "" {
		if err := s.restoreCluster(ctx, dialog); err != nil {
			return err
		}
	}
	if s.hasControl {
		dialog.Note("Starting control.")
		result.URL, result.Join, err = s.startControl(ctx, machine, settings)
		if err != nil {
			return err
		}
		s.node.JoinToken = result.Join.Token
	}
	// A token that is refused leaves no service behind.
	moved, err := agent.Join(ctx, s.node)
	if err == nil && !s.hasControl {
		err = machine.WriteFiles(ctx, settings)
	}
	if err != nil {
		return err
	}
	if !moved && (s.joinFlags.Changed("name") || s.joinFlags.Changed("label")) {
		dialog.Note("This node had joined already, and keeps its name and labels. `zero node label` changes labels.")
	}
	dialog.Note("Starting the agent.")
	if err := machine.EnableAll(ctx, settings); err != nil {
		return err
	}
	if err := machine.Run(ctx, install.AgentUnit, moved); err != nil {
		return err
	}
	if err := machine.AwaitConnection(ctx); err != nil {
		return err
	}
	if !s.hasControl {
		dialog.Result(result, "This machine is a node of the cluster. `zero node list`, on control's machine, shows it.")
		return nil
	}
	dialog.Result(result, fmt.Sprintf("Zero %s is running at %s. Try `sudo zero node list`.", cli.Version, result.URL),
		fmt.Sprintf("To add a node before %s, run this on it:", result.Join.ExpiresAt.Local().Format("15:04 MST")), "",
		"  sudo "+result.Join.Command)
	return nil
}

// services is the part of a machine that runControl needs.
type services interface {
	Service(ctx context.Context, unit string) systemd.Service
	WriteFiles(ctx context.Context, settings install.Settings) error
	Run(ctx context.Context, unit string, force bool) error
}

// runControl does not leave a control that was serving down for a flag that it refuses.
func (s *setup) runControl(ctx context.Context, machine services, settings install.Settings) error {
	before := machine.Service(ctx, install.ControlUnit)
	if err := machine.WriteFiles(ctx, settings); err != nil {
		return err
	}
	err := machine.Run(ctx, install.ControlUnit, false)
	if err == nil || before.PID == 0 || before.Status == "" || s.saved == nil || slices.Equal(s.saved.ControlFlags, settings.ControlFlags) {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	failure := machine.WriteFiles(ctx, *s.saved)
	if failure == nil {
		failure = machine.Run(ctx, install.ControlUnit, true)
	}
	if failure != nil {
		return fmt.Errorf("%w\nControl has not come back on its earlier flags either: %w", err, failure)
	}
	return fmt.Errorf("%w\nControl is back on its earlier flags, and the new ones are not saved", err)
}

func (s *setup) startControl(ctx context.Context, machine *install.Machine, settings install.Settings) (url string,
	join api.JoinToken, _ error) {
	if err := s.runControl(ctx, machine, settings); err != nil {
		return "", join, err
	}
	_, cluster, err := service.OpenClient(filepath.Join(install.ControlDir, control.ClientFile))
	if err != nil {
		return "", join, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	join, err = client.Call(ctx, cluster, api.CreateJoinToken, client.At(), api.NewJoinToken{})
	if err != nil {
		err = fmt.Errorf("%w; if that is not an address of this machine, run this again with another --advertise", err)
	}
	return cluster.URL(), join, err
}

func upgradeCommand() *cobra.Command {
	s := newSetup()
	return &cobra.Command{
		Use: "upgrade", Short: "Have the installed services run this copy of Zero; no pod stops", Args: cobra.NoArgs,
		Long:    "Have the installed services run this copy of Zero. No pod stops. A package runs this by itself.",
		Example: "  sudo ./zero upgrade",
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.onMachine(cmd.Context(), s.upgrade) },
	}
}

func (s *setup) upgrade(ctx context.Context, machine *install.Machine, dialog cli.Dialog) error {
	if s.saved == nil || !install.IsInstalled() {
		return errors.New("this machine has no Zero services to upgrade: zero install sets them up")
	}
	if err := machine.WriteFiles(ctx, *s.saved); err != nil {
		return err
	}
	for _, unit := range []string{install.ControlUnit, install.AgentUnit} {
		if machine.Service(ctx, unit).PID == 0 { // what an operator has stopped stays so
			continue
		}
		if err := machine.Run(ctx, unit, false); err != nil {
			return err
		}
	}
	dialog.Result(map[string]string{"version": cli.Version}, "This machine runs Zero "+cli.Version+".")
	return nil
}
