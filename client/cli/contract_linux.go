package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/contract/local"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func localFolder() string { return cmp.Or(os.Getenv("ZAROZ_DIR"), ".zaroz") }

func (a *app) contract() *cobra.Command {
	cmd := noun("contract", "Try a program against the unit contract, with no cluster and no root", a.contractLocal(),
		a.contractAllocate(), a.contractDrain())
	cmd.Aliases = nil
	return cmd
}

// declaredCounts reads the capacities of --counter and --list.
func declaredCounts(counterFlags, listFlags []string) (unit.Counts, error) {
	counts := unit.Counts{Counters: map[string]unit.Counter{}, Lists: map[string]unit.List{}}
	counters, err := numbers("--counter", counterFlags, 0)
	if err != nil {
		return counts, err
	}
	lists, err := numbers("--list", listFlags, 0)
	if err != nil {
		return counts, err
	}
	for name, capacity := range counters {
		counts.Counters[name] = unit.Counter{Capacity: capacity}
	}
	for name, capacity := range lists {
		counts.Lists[name] = unit.List{Capacity: capacity}
	}
	if faults := spec.CheckCounts(counts); len(faults) > 0 {
		return counts, api.InvalidDocument(faults)
	}
	return counts, nil
}

func (a *app) contractLocal() *cobra.Command {
	var given unitData
	var counters, lists []string
	var agones bool
	cmd := a.offline(&cobra.Command{
		Use:   "local [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a program as a unit, in the folder $ZAROZ_DIR or ./.zaroz",
		Long: `Run a program as a unit, in the folder $ZAROZ_DIR or ./.zaroz, and exit with its code.
Ctrl-C drains it, and a second one ends the wait.`,
		Example: "  zero contract local -- python3 worker.py",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 0 || len(args) == 0 {
				return usageError(cmd, "put the command after --, as in `zero contract local -- ./server`")
			}
			return nil
		},
	}, func(ctx context.Context, args []string) error {
		change, err := given.read(ctx)
		if err != nil {
			return err
		}
		if faults := change.Check(); len(faults) > 0 {
			return api.InvalidDocument(faults)
		}
		counts, err := declaredCounts(counters, lists)
		if err != nil {
			return err
		}
		interrupts := make(chan os.Signal, 2)
		signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer signal.Stop(interrupts)
		status, err := local.Run(local.Options{
			Dir: localFolder(), Command: args, AgentVersion: Version, Labels: change.Labels.Apply(nil), UserData: change.UserData,
			Interrupts: interrupts, Counts: counts, Agones: agones,
			OnEvent: func(event link.Event) {
				a.note(faint, "%s", joined("  ", "zero: "+string(event.Type), wording.EventData(event.Data)))
			},
		})
		if status != 0 {
			return exitStatus(status)
		}
		return err
	})
	given.flags(cmd)
	cmd.Flags().StringArrayVar(&counters, "counter", nil, "a counter, as `NAME=CAPACITY`; repeat it for more")
	cmd.Flags().StringArrayVar(&lists, "list", nil, "a list, as `NAME=CAPACITY`; repeat it for more")
	cmd.Flags().BoolVar(&agones, "agones", false, "also serve Agones' SDK on this machine's loopback")
	refuse(cmd, jsonFlag) // the output is the program's own
	return cmd
}

// locally is online for a verb that steers zero contract local, which serves its part of the API.
func (a *app) locally(cmd *cobra.Command, run func(context.Context) error) *cobra.Command {
	return a.offline(cmd, func(ctx context.Context, _ []string) error {
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", local.Socket(localFolder()))
		}
		conn, err := dial(ctx, "", "")
		if err != nil {
			return fmt.Errorf("no program runs in %s (%v); start one with `zero contract local`, "+
				"in this folder or with the same ZAROZ_DIR", localFolder(), err)
		}
		conn.Close()
		a.control = client.NewWithTLS("http://"+local.Name, "", new(tls.Config))
		a.control.HTTP().Transport = &http.Transport{DialContext: dial}
		return run(ctx)
	})
}

func (a *app) contractAllocate() *cobra.Command {
	var given unitData
	var take takeFlags
	var ttl duration
	var wait waiting
	cmd := a.locally(&cobra.Command{
		Use: "allocate", Short: "Allocate the program that zero contract local runs",
		Example: "  zero contract allocate --user-data @match.json --wait",
	}, func(ctx context.Context) error {
		change, err := given.read(ctx)
		if err != nil {
			return err
		}
		request := api.NewAllocation{Labels: change.Labels.Apply(nil), UserData: change.UserData, TTLSeconds: ttl.seconds()}
		request.Take, err = take.read()
		if err != nil {
			return err
		}
		allocation, err := a.callAllocate(ctx, a.at(local.Name), request, wait)
		if err == nil {
			a.result(allocation, "%s: allocation %s, generation %d%s.", allocatedVerb(allocation), allocation.ID, allocation.Generation,
				prefixed(", caller ", allocation.CallerID))
			a.noteUnsetLabels(request.Labels, allocation)
		}
		return err
	})
	given.flags(cmd)
	take.flags(cmd)
	cmd.Flags().Var(&ttl, "ttl", "end the allocation unless the program has said busy within this long, such as 30s")
	wait.flags(cmd, "the program is free")
	return cmd
}

func (a *app) contractDrain() *cobra.Command {
	var timeout drainTimeout
	cmd := a.locally(&cobra.Command{
		Use: "drain", Short: "Drain the program that zero contract local runs, and then stop it",
		Example: "  zero contract drain --drain-timeout 30s",
	}, func(ctx context.Context) error {
		drained, err := client.Call(ctx, a.control, api.StopUnit, a.at(local.Name, local.Name),
			api.UnitStop{DrainTimeoutSeconds: timeout.seconds})
		if err == nil {
			a.result(drained, "Draining: the stop signal comes once the program is neither busy nor allocated, and by %s.",
				timestamp(drained.DrainDeadline))
		}
		return err
	})
	cmd.Flags().Var(&timeout, "drain-timeout",
		"wait this long at most while the program is busy or allocated, such as 0s or 5m (default: one day)")
	return cmd
}
