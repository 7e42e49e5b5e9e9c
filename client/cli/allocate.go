package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// Waits are cut into requests of this length.
const requestWaitSeconds = 30

func (a *app) allocate() *cobra.Command {
	var request api.NewAllocation
	var given unitData
	var selector []string
	var key string
	var take takeFlags
	var narrow selectorFlags
	var ttl duration
	var wait waiting
	cmd := a.namespaced(&cobra.Command{
		Use:   "allocate NAME",
		Short: "Allocate a ready unit to one caller, or take room in one that callers share",
		Example: `  zero allocate arena
  zero allocate arena --region eu --user-data @match.json --ttl 1m --wait
  zero allocate arena --take players=3 --region eu --or '{}'`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		change, err := given.read(ctx)
		if err != nil {
			return err
		}
		request.Selector.Labels, err = pairs("--selector", selector)
		if err != nil {
			return err
		}
		request.Take, err = take.read()
		if err != nil {
			return err
		}
		if err := narrow.addTo(&request); err != nil {
			return err
		}
		request.Labels, request.UserData, request.TTLSeconds = change.Labels.Apply(nil), change.UserData, ttl.seconds()
		target := a.at(args[0]).WithHeader(api.IdempotencyHeader, cmp.Or(key, rand.Text()))
		allocation, err := a.callAllocate(ctx, target, request, wait)
		if err != nil {
			return err
		}
		a.result(allocation, "%s unit %s: allocation %s, generation %d%s%s.", allocatedVerb(allocation), allocation.Unit.Key,
			allocation.ID, allocation.Generation, prefixed(", caller ", allocation.CallerID),
			prefixed(", which has since ended by ", allocation.Ended))
		for _, port := range allocation.Unit.Ports {
			a.tell("  %s: %s %s", port.Name, port.Protocol, net.JoinHostPort(port.Host, strconv.Itoa(port.Port)))
		}
		a.noteUnsetLabels(request.Labels, allocation)
		return nil
	})
	given.flags(cmd)
	take.flags(cmd)
	narrow.flags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&selector, "selector", nil, "a label that the unit must have, as `NAME=VALUE`; repeat it for more")
	flags.Var((*positive)(&request.Selector.Revision), "revision",
		"the `REVISION` that the unit must run (default: the newest that has a free unit)")
	flags.StringVar(&request.Selector.Region, "region", "", "the `REGION` of the unit's node")
	flags.StringVar(&request.Selector.Zone, "zone", "", "the `ZONE` of the unit's node")
	flags.Var(&ttl, "ttl", "end the allocation unless the unit has said busy within this long, such as 30s")
	flags.StringVar(&key, "idempotency-key", "", "a `KEY` with which the same command gives the same allocation")
	wait.flags(cmd, "a unit is free")
	return cmd
}

// callAllocate repeats a request, which its key makes safe, for as long as the caller waits.
func (a *app) callAllocate(ctx context.Context, target client.Target, request api.NewAllocation, wait waiting) (api.Allocation, error) {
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
