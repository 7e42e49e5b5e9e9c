package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) nodeLabel() *cobra.Command {
	return a.online(&cobra.Command{
		Use:   "label NODE CHANGE...",
		Short: "Set a node's labels with NAME=VALUE, and remove them with NAME-",
		Example: `  zero node label dev region=eu zone=a
  zero node label dev zone-`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd, "name a node and a change, such as zone=a")
			}
			return nil
		},
		ValidArgsFunction: a.complete(a.nodeNames),
	}, func(ctx context.Context, args []string) error {
		labels := api.NodeLabels{Set: map[string]string{}}
		for _, change := range args[1:] {
			if name, value, sets := strings.Cut(change, "="); sets {
				labels.Set[name] = value
			} else if name, removes := strings.CutSuffix(change, "-"); removes {
				delete(labels.Set, name)
				labels.Remove = append(labels.Remove, name)
			} else {
				return fmt.Errorf("%q is neither NAME=VALUE nor NAME-; nothing was changed", change)
			}
		}
		node, err := client.Call(ctx, a.control, api.LabelNode, client.At(args[0]), labels)
		if err == nil {
			a.result(node, "The node %s has %s.", node.Name, count(len(node.Labels), "label"))
		}
		return err
	})
}

func (a *app) nodeNames(ctx context.Context, _ []string) []string {
	return each(answerOrEmpty(ctx, a, api.ListNodes, client.At()).Nodes, func(n api.Node) string { return n.Name })
}
