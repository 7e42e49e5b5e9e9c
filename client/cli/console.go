package cli

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client/console"
)

// consoleLink is what console prints under --json.
type consoleLink struct {
	URL string `json:"url"`
}

func (a *app) console() *cobra.Command {
	var port int
	var noOpen bool
	cmd := a.online(&cobra.Command{
		Use:   "console",
		Short: "Open the web console in your browser",
		Long: `Serve the web console on 127.0.0.1 until interrupted, and open it with $BROWSER or your default browser.
It can do what your token can. The link that it prints lets one browser in, once.`,
		Example: `  zero console
  zero console --no-open --port 7070`,
	}, func(ctx context.Context, _ []string) error {
		if port < 0 || port > math.MaxUint16 {
			return fmt.Errorf("--port must be from 0 to %d, not %d", math.MaxUint16, port)
		}
		served, err := console.Listen(ctx, a.control, a.config.label(), port)
		if err != nil {
			return err
		}
		if a.json {
			a.out.record(consoleLink{served.Link()})
		} else {
			a.out.say(plain, "The console of %s is at this link, which lets one browser in. Ctrl-C ends it.", a.config.label())
			a.out.say(bold, "%s", served.Link())
		}
		var opening sync.WaitGroup
		defer opening.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if !noOpen {
			opening.Go(func() {
				if err := served.Open(ctx); err != nil {
					a.note(yellow, "No browser was started (%v). Open the link yourself.", err)
				}
			})
		}
		return served.Serve(ctx)
	})
	cmd.Flags().IntVar(&port, "port", 0, "the `PORT` of 127.0.0.1 to listen on (default: a free one)")
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the link, and start no browser")
	return cmd
}
