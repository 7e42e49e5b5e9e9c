package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/service"
)

const drainPoll = 500 * time.Millisecond

type uninstallation struct {
	*setup
	yes, noDrain, purge bool
	confirm             string
	timeout             time.Duration
}

func uninstallCommand() *cobra.Command {
	u := &uninstallation{setup: newSetup()}
	cmd := &cobra.Command{
		Use: "uninstall", Short: "Drain this node and take Zero off it; the store and volumes stay", Args: cobra.NoArgs,
		Example: "  sudo zero uninstall\n  sudo zero uninstall --purge",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := u.checkFlags(cmd.Flags()); err != nil {
				return err
			}
			return u.onMachine(cmd.Context(), u.run)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&u.yes, "yes", "y", false, "do not ask, unless for --purge")
	flags.BoolVar(&u.noDrain, "no-drain", false, "stop the pods here without moving them first")
	flags.DurationVar(&u.timeout, "timeout", 10*time.Minute, "how long the drain may take")
	flags.BoolVar(&u.purge, "purge", false, "also delete the store, the keys and every volume here")
	flags.StringVar(&u.confirm, "confirm", "", "this machine's host `NAME`, to --purge without being asked")
	return cmd
}

func (u *uninstallation) checkFlags(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("confirm") && !u.purge:
		return errors.New("--confirm goes with --purge; without that, --yes skips the question")
	case flags.Changed("timeout") && u.noDrain:
		return errors.New("--timeout bounds the drain, which --no-drain skips; leave one of them out")
	}
	return nil
}

func (u *uninstallation) run(ctx context.Context, machine *install.Machine, dialog cli.Dialog) error {
	if err := u.ask(ctx, dialog); err != nil {
		return err
	}
	if !u.noDrain && install.IsInstalled() {
		if err := u.drain(ctx, dialog); err != nil {
			return err
		}
	}
	dialog.Note("Stopping the services and the pods.")
	if err := machine.Remove(ctx, u.node); err != nil {
		return err
	}
	lines := []string{"Zero is uninstalled."}
	if u.purge {
		if err := install.Purge(); err != nil {
			return err
		}
	} else if u.saved != nil {
		lines[0] += " Its data stays in " + install.StateDir + ", where `zero install` finds it again."
	}
	if u.saved != nil && !u.hasControl {
		lines = append(lines, "If this node is gone for good, run `zero node forget` on control's machine.")
	}
	dialog.Result(map[string]bool{"uninstalled": true, "purged": u.purge}, lines...)
	return nil
}

func (u *uninstallation) ask(ctx context.Context, dialog cli.Dialog) error {
	switch warning := u.warning(install.IsInstalled()); {
	case u.purge:
		return dialog.ConfirmMachine(ctx, warning, service.HostName(), u.confirm)
	case u.yes || warning == "":
		return nil
	default:
		return dialog.Confirm(ctx, warning)
	}
}

// warning goes by what is on the disk, since a control or an agent that was run by hand keeps its data in the same place.
func (u *uninstallation) warning(installed bool) string {
	_, noControl := os.Stat(u.control.Dir)
	_, noNode := os.Stat(u.node.Dir)
	switch {
	case u.purge && noControl == nil:
		return "This deletes the cluster's store and keys, and every volume on this machine, for good."
	case u.purge:
		return "This deletes every volume on this machine for good."
	case installed && u.hasControl:
		return "Stop this machine's pods and the cluster's control, and remove Zero's services?"
	case installed:
		return "Drain this node, and remove Zero's services?"
	case u.saved == nil && noNode == nil:
		return "Stop the pods of the node in " + u.node.Dir + ", and delete its images and logs?"
	}
	return ""
}

func (u *uninstallation) drain(ctx context.Context, dialog cli.Dialog) error {
	const advice = "Nothing was removed. To stop the pods where they are, run zero uninstall --no-drain"
	for deadline, said := time.Now().Add(u.timeout), ""; ; time.Sleep(drainPoll) {
		leaving, err := agent.Leave(ctx, u.node)
		if err != nil {
			return fmt.Errorf("cannot drain the node: %w\n%s", err, advice)
		}
		if leaving.Pods == 0 {
			return nil
		}
		progress := strings.TrimSuffix(fmt.Sprintf("pods left: %d; %s", leaving.Pods, leaving.Reason), "; ")
		if time.Now().After(deadline) {
			return fmt.Errorf("the node goes on draining after %v, with %s\n%s; to keep the node, run zero install",
				u.timeout, progress, advice)
		}
		if progress != said {
			said = progress
			dialog.Note("Draining; %s", progress)
		}
	}
}
