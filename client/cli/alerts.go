package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) alerts() *cobra.Command {
	cmd := noun("alerts", "Have problems posted to a chat tool or a pager", a.alertsSet(), a.alertsShow(), a.alertsTest(), a.alertsRemove())
	cmd.Aliases = []string{"alert"}
	return cmd
}

func (a *app) alertsSet() *cobra.Command {
	return a.online(&cobra.Command{
		Use:   "set URL",
		Short: "Post each problem's start and end to a URL",
		Long: `Post each problem's start and end to a URL, in place of any other, and print the new secret that signs them.
The URL is stored encrypted. Give - in its place to keep it out of the shell's history, and pass it on standard input.`,
		Example: `  zero alerts set https://chat.example.com/hooks/abc123
  zero alerts set - < url.txt`,
	}, func(ctx context.Context, args []string) error {
		target := args[0]
		if target == standardInput {
			read, err := a.readSecret(ctx, "the URL", standardInput)
			if err != nil {
				return err
			}
			target = strings.TrimSpace(string(read))
		}
		set, err := client.Call(ctx, a.control, api.SetAlerts, client.At(), api.AlertReceiver{URL: target})
		if err == nil {
			a.result(set, "%s", set.Secret)
			a.note(plain, "Alerts go to %s, signed with this secret, which is not shown again. `zero alerts test` sends one now.",
				set.Receiver)
		}
		return err
	})
}

func (a *app) alertsShow() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "show", Short: "Show where alerts go, and whether they arrive", Example: "  zero alerts show",
	}, func(ctx context.Context, _ []string) error {
		shown, err := client.Get(ctx, a.control, api.GetAlerts, client.At())
		switch {
		case err != nil:
		case shown.Receiver == "":
			a.result(shown, "Alerts go nowhere. `zero alerts set URL` changes that.")
		default:
			a.result(shown, "Alerts go to %s, with %s.", shown.Receiver,
				joined("; ", fmt.Sprintf("%d waiting", shown.Waiting), prefixed("the last try failed: ", shown.Reason)))
		}
		return err
	})
}

func (a *app) alertsTest() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "test", Short: "Post a test alert, and fail unless the receiver takes it", Example: "  zero alerts test",
	}, func(ctx context.Context, _ []string) error {
		alert, err := client.Get(ctx, a.control, api.TestAlerts, client.At())
		if err == nil {
			a.result(alert, "The receiver has taken the test alert.")
		}
		return err
	})
}

func (a *app) alertsRemove() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "remove", Short: "Stop posting alerts, and drop those that wait", Example: "  zero alerts remove",
	}, func(ctx context.Context, _ []string) error {
		return a.remove(ctx, api.RemoveAlerts, client.At(), removal{Name: "alerts"}, "Alerts go nowhere now")
	})
}
