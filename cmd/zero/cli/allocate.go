package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// Waits are cut into requests of this length.
const requestWaitSeconds = 30

func (a *app) allocate() *cobra.Command {
	var request api.NewAllocation
	var given cargo
	var selector []string
	var key string
	var ttl duration
	var wait waiting
	cmd := a.online(&cobra.Command{
		Use:   "allocate NAME",
		Short: "Claim a ready unit for one caller",
		Example: `  zero allocate arena
  zero allocate arena --region eu --user-data @match.json --ttl 1m --wait`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		change, err := given.read()
		if err != nil {
			return err
		}
		if request.Selector.Labels, err = pairs("--selector", selector); err != nil {
			return err
		}
		request.Labels, request.UserData, request.TTLSeconds = change.Labels.Apply(nil), change.UserData, ttl.seconds()
		allocation, err := a.claim(ctx, a.at(args[0]).WithHeader(api.IdempotencyHeader, cmp.Or(key, rand.Text())), request, wait)
		if err != nil {
			return err
		}
		a.result(allocation, "Allocated unit %s: allocation %s, generation %d%s.",
			allocation.Unit.Key, allocation.ID, allocation.Generation, prefixed(", which has since ended by ", allocation.Ended))
		for _, port := range allocation.Unit.Ports {
			if !a.json {
				a.out.say(plain, "  %s: %s %s", port.Name, port.Protocol, net.JoinHostPort(port.Host, strconv.Itoa(port.Port)))
			}
		}
		return nil
	})
	given.flags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&selector, "selector", nil, "a label that the unit must have, as `NAME=VALUE`; repeat it for more")
	flags.IntVar(&request.Selector.Revision, "revision", 0, "the `REVISION` that the unit must run (default: the newest that has a free unit)")
	flags.StringVar(&request.Selector.Region, "region", "", "the `REGION` of the unit's node")
	flags.StringVar(&request.Selector.Zone, "zone", "", "the `ZONE` of the unit's node")
	flags.Var(&ttl, "ttl", "end the allocation unless the unit has said busy within this long, such as 30s")
	flags.StringVar(&key, "idempotency-key", "", "a `KEY` with which the same command gives the same allocation")
	wait.flags(cmd, "a unit is free")
	return cmd
}

// claim repeats a request, which its key makes safe, for as long as the caller waits.
func (a *app) claim(ctx context.Context, target client.Target, request api.NewAllocation, wait waiting) (api.Allocation, error) {
	if !wait.wanted() {
		return client.Call(ctx, a.control, api.Allocate, target, request)
	}
	// Control ends the wait, not this end of the connection: an answer that is cut off would strand a unit.
	bounded, cancel := wait.bound(ctx)
	defer cancel()
	var away outage
	for {
		request.WaitSeconds = requestWaitSeconds
		if deadline, ok := bounded.Deadline(); ok {
			request.WaitSeconds = min(requestWaitSeconds, max(1, int((time.Until(deadline)+time.Second-1)/time.Second)))
		}
		allocation, err := client.Call(ctx, a.control, api.Allocate, target, request)
		if err == nil || bounded.Err() != nil {
			return allocation, err
		}
		if api.Is(err, api.Exhausted) {
			away, err = outage{}, api.Errorf(api.Unavailable, "%v", err) // it may pass, as an outage does
		}
		if err := away.retry(bounded, err); err != nil {
			return allocation, err
		}
	}
}

func (a *app) events() *cobra.Command {
	var after string
	var follow, resume bool
	cmd := a.online(&cobra.Command{
		Use:   "events NAME",
		Short: "Print what has happened to a workload's units, in order",
		Example: `  zero events arena
  zero events arena --after 120 --follow --json`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		if !resume {
			return a.printEvents(ctx, args[0], after, follow)
		}
		_, err := client.Get(ctx, a.control, api.ResumeWebhooks, a.at(args[0]))
		if err == nil {
			a.result(api.None{}, "The webhooks of %s go on from the oldest event that is kept.", args[0])
		}
		return err
	})
	cmd.Flags().StringVar(&after, "after", "", "start after this `SEQUENCE` (default: the oldest event that is kept)")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the workload is deleted, through restarts of control")
	cmd.Flags().BoolVar(&resume, "resume-webhooks", false, "print nothing, and have suspended webhooks skip the events that they have missed")
	return cmd
}

func (a *app) printEvents(ctx context.Context, name, after string, follow bool) error {
	var away outage
	for end, wait := -1, ""; ; {
		poll, cancel := context.WithTimeoutCause(ctx, longPollLimit, api.Errorf(api.Unavailable, "control does not answer"))
		page, err := client.Get(poll, a.control, api.ListEvents, a.at(name).With("after", after).With("wait_seconds", wait))
		cancel()
		switch {
		case err == nil:
		case end >= 0 && (api.Is(err, api.NotFound) || follow && errors.Is(ctx.Err(), context.Canceled)):
			return nil
		case end < 0 || !follow:
			return err
		default:
			if err := away.retry(ctx, err); err != nil {
				return err
			}
			continue
		}
		if away = (outage{}); end < 0 {
			end = page.Latest
		}
		last := page.Latest
		a.out.hold()
		for _, event := range page.Events {
			a.printEvent(event)
			last = event.Sequence
		}
		a.out.release()
		if err := a.out.failure(); err != nil || !follow && last >= end {
			return err
		}
		if after = strconv.Itoa(last); follow {
			wait = strconv.Itoa(requestWaitSeconds)
		}
	}
}

func (a *app) printEvent(event unit.Event) {
	if a.json {
		a.out.record(event)
		return
	}
	a.out.say(plain, "%s", joined("  ", strconv.Itoa(event.Sequence), event.Time.Format("2006-01-02T15:04:05.000Z"), event.UnitKey, string(event.Type), eventData(event.Data)))
}

func eventData(data unit.EventData) string {
	text, _ := json.Marshal(data, json.Deterministic(true))
	if len(text) <= len("{}") {
		return ""
	}
	return string(text)
}

// unitCounts says how many of a workload's units are held or at rest.
func unitCounts(status api.Status) string {
	var counts []string
	for _, c := range []struct {
		number int
		word   string
	}{{status.Allocated, "allocated"}, {status.Busy, "busy"}, {status.Protected, "draining until done"}, {status.Stopped, "stopped"}} {
		if c.number > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", c.number, c.word))
		}
	}
	return joined(", ", counts...)
}

func showWebhooks(s *screen, hooks []api.WebhookStatus) {
	for _, hook := range hooks {
		look, state := plain, fmt.Sprintf("delivered up to event %d, %d behind", hook.Delivered, hook.Behind)
		if hook.Suspended {
			look, state = red, "suspended"
		} else if hook.Reason != "" {
			look = yellow
		}
		s.say(look, "%s", joined(": ", "Webhook "+hook.URL, state, hook.Reason))
	}
}
