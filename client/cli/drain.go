package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// drainPoll is how often drain --wait looks. A drain takes as long as pods take to start and stop.
const drainPoll = 200 * time.Millisecond

func (a *app) nodeDrain() *cobra.Command {
	var wait waiting
	var moveVolumes bool
	cmd := a.online(&cobra.Command{
		Use:   "drain NODE",
		Short: "Move a node's pods to other nodes, and give it no more",
		Long: `Move a node's pods to other nodes, at the pace of each workload's rollout, and give it no more.
Runs of jobs are left to finish, and daemons stop last. A pod with a volume can leave only if that is moved.`,
		Example:           "  zero node drain n2 --wait\n  zero node drain n2 --move-volumes --wait",
		ValidArgsFunction: a.complete(a.nodeNames),
	}, func(ctx context.Context, args []string) error {
		node, err := a.startDrain(ctx, args[0], moveVolumes)
		if err == nil && wait.wanted() {
			node, err = a.awaitDrained(ctx, node, wait)
		}
		switch {
		case err != nil:
		case node.Pods == 0:
			a.result(node, "The node %s is drained. `zero node undrain %[1]s` lets it take pods again.", node.Name)
		default:
			a.result(node, "The node %s is draining, with %s left. `zero node list` shows how far it is.",
				node.Name, count(node.Pods, "pod"))
		}
		return err
	})
	wait.flags(cmd, "it has no pods")
	cmd.Flags().BoolVar(&moveVolumes, "move-volumes", false, "first move its volumes to other nodes, while their pods run")
	return cmd
}

func (a *app) startDrain(ctx context.Context, name string, moveVolumes bool) (node api.Node, err error) {
	if moveVolumes { // first, since the drain would stop their pods for the whole copy
		if err := a.moveVolumesOff(ctx, name); err != nil {
			return node, err
		}
	}
	node, err = client.Get(ctx, a.control, api.DrainNode, client.At(name))
	if err != nil {
		return node, err
	}
	if moveVolumes { // those that were made meanwhile
		return node, a.moveVolumesOff(ctx, name)
	}
	a.offerMove(ctx, name)
	return node, nil
}

func (a *app) awaitDrained(ctx context.Context, node api.Node, wait waiting) (api.Node, error) {
	ctx, cancel := wait.bound(ctx)
	defer cancel()
	var away outage
	for said := ""; node.Pods > 0; {
		if !node.Draining {
			return node, fmt.Errorf("the node %s was undrained meanwhile", node.Name)
		}
		if progress := joined(": ", count(node.Pods, "pod")+" left", node.Reason); progress != said {
			said = progress
			a.note(plain, "%s", progress)
		}
		loop.Sleep(ctx, drainPoll)
		latest, err := longPoll(ctx, a, api.GetNode, client.At(node.Name))
		if err == nil {
			node, away = latest, outage{}
			continue
		}
		if away.since.IsZero() && ctx.Err() == nil && api.Is(err, api.Unavailable) {
			a.note(plain, awaitingControl)
		}
		if err := away.retry(ctx, err); err != nil {
			return node, fmt.Errorf("%w; the node %s goes on draining, with %s", err, node.Name, said)
		}
	}
	return node, nil
}

func (a *app) nodeUndrain() *cobra.Command {
	return a.online(&cobra.Command{
		Use:               "undrain NODE",
		Short:             "Let a drained node take pods again",
		Example:           "  zero node undrain n2",
		ValidArgsFunction: a.complete(a.nodeNames),
	}, func(ctx context.Context, args []string) error {
		node, err := client.Get(ctx, a.control, api.UndrainNode, client.At(args[0]))
		if err == nil {
			a.result(node, "The node %s takes pods again. Those that left stay where they are.", node.Name)
		}
		return err
	})
}

func (a *app) nodeForget() *cobra.Command {
	var yes bool
	cmd := a.online(&cobra.Command{
		Use:   "forget NODE",
		Short: "Remove a node for good, and release its units",
		Long: `Remove a node that is drained or gone, revoke its keys, and let its units start on other nodes.
Make sure that the machine is off: a stateful unit that still ran there would have two pods.
A unit whose volumes were there waits until they are imported or deleted.`,
		Example:           "  zero node forget n2",
		ValidArgsFunction: a.complete(a.nodeNames),
	}, func(ctx context.Context, args []string) error {
		node, err := client.Get(ctx, a.control, api.GetNode, client.At(args[0]))
		if err == nil && !yes {
			err = a.confirm(ctx, fmt.Sprintf("The node %s is %s, with %s. Is it off or empty, and is it to be forgotten for good?",
				node.Name, node.State, count(node.Pods, "pod")))
		}
		if err == nil {
			_, err = client.Call(ctx, a.control, api.RemoveNode, client.At(node.Name), api.ForgetNode{Confirm: node.Name})
		}
		if err == nil {
			a.result(removal{Name: node.Name, Deleted: true}, "Forgot the node %s and revoked its keys.", node.Name)
		}
		return err
	})
	yesFlag(cmd, &yes)
	return cmd
}
