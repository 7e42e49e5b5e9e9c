package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/logreader"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func (a *app) run() *cobra.Command {
	var request api.NewRun
	var variables []string
	var wait waiting
	cmd := a.namespaced(&cobra.Command{
		Use:   "run NAME [-- ARGUMENT...]",
		Short: "Run a job or cron job now",
		Long: `Run a job or cron job now. Arguments after -- replace the container's args, and --env adds to its
variables, for this run alone. No shell reads them. They are stored with the run, so keep secrets out of them.`,
		Example: `  zero run migrate --wait
  zero run report --env DAY=2027-03-28 --wait -- --format csv`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) {
				return usageError(cmd, "zero run takes one NAME, and then -- before any arguments for the run")
			}
			return nil
		},
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) (err error) {
		if slices.ContainsFunc(slices.Concat(args, variables), func(text string) bool { return !utf8.ValidString(text) }) {
			return errors.New("a run's arguments and variables must be UTF-8")
		}
		name := args[0]
		request.Args = args[1:]
		request.Env, err = pairs("--env", variables)
		if err != nil {
			return err
		}
		unit, err := client.Call(ctx, a.control, api.StartRun, a.at(name), request)
		if err != nil {
			return err
		}
		if !wait.wanted() {
			a.result(unit, "Started run %s. %s shows its log.", unit.Key, a.hint("logs", name, "--unit", unit.Key, "-f"))
			return nil
		}
		a.note(plain, "Started run %s.", unit.Key)
		ctx, cancel := wait.bound(ctx)
		defer cancel()
		last, err := a.awaitRun(ctx, name, unit.Key)
		if a.json && last != nil {
			a.out.document(last)
		}
		return err
	})
	cmd.Flags().StringArrayVarP(&variables, "env", "e", nil, "a variable for this run, as `NAME=VALUE`; repeat it for more")
	cmd.Flags().StringVarP(&request.Container, "container", "c", "",
		"the `NAME` of the container that gets the arguments and variables (default: the first main one)")
	wait.flags(cmd, "the run has ended, print its log, and exit with its code")
	return cmd
}

func (a *app) cancel() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use:               "cancel NAME RUN",
		Short:             "Stop one run of a job or cron job",
		Example:           "  zero cancel migrate run-3",
		ValidArgsFunction: a.complete(a.workloadNames, a.unitKeys),
	}, func(ctx context.Context, args []string) error {
		unit, err := client.Get(ctx, a.control, api.CancelRun, a.at(args...))
		if err == nil {
			a.result(unit, "Cancelled run %s of %s.", unit.Key, args[0])
		}
		return err
	})
}

// awaitRun follows a run through all its attempts, and returns it as last seen. Without a key it takes the newest plain one.
func (a *app) awaitRun(ctx context.Context, name, key string) (run *api.Unit, err error) {
	printer := &logPrinter{app: a}
	var log *logreader.Reader
	shown := 0 // the last attempt whose log has been followed
	var logErr error
	follow := func() {
		if log == nil {
			log = a.logReader(logreader.Query{Workload: name, Unit: key}, printer)
		}
		a.notes.endProgress()
		logErr = log.Follow(ctx, func(sources api.LogSources) bool { return !sources.Running })
		printer.close()
	}
	err = watch(ctx, a, api.ListUnits, name, func(list api.Units) (step, error) {
		if key == "" {
			if len(list.Units) == 0 {
				return step{}, nil
			}
			key = newestPlainRun(list.Units).Key
		}
		index := slices.IndexFunc(list.Units, func(u api.Unit) bool { return u.Key == key && u.Run != nil })
		if index < 0 {
			return step{}, api.Errorf(codeSuperseded, "run %s of %s was removed before its result was read; see %s",
				key, name, a.hint("status", name))
		}
		run = &list.Units[index]
		if !a.json && run.Run.Attempts > shown && mainHasStarted(*run) {
			follow()
			shown = run.Run.Attempts
		}
		if !run.Run.FinishedAt.IsZero() {
			return step{}, nil
		}
		if run.Run.Attempts == shown && run.State != api.UnitPending && run.State != api.UnitLost {
			return step{version: list.Version}, nil // its log has ended, and its result is about to follow
		}
		return step{list.Version, joined(": ", "run "+key, string(run.State), run.Reason)}, a.checkStalled(ctx, name, run)
	})
	if err != nil || run == nil {
		return run, err
	}
	if !a.json && (shown > 0 || run.Run.Attempts > 1) {
		follow()
	}
	if logErr != nil {
		a.note(yellow, "zero: %v", logErr)
	}
	if run.State == api.UnitSucceeded {
		a.note(plain, "Run %s of %s succeeded.", key, name)
		return run, nil
	}
	if !a.json && (shown == 0 || logErr != nil) && wording.HasExit(*run) {
		showUnit(a.notes, *run)
	}
	return run, runFailure(name, run)
}

// newestPlainRun passes over the runs with arguments or variables of their own, if there is any other.
func newestPlainRun(units []api.Unit) api.Unit {
	for _, unit := range slices.Backward(units) {
		if unit.Run != nil && unit.Run.Override == nil {
			return unit
		}
	}
	return newestUnit(units)
}

// checkStalled is an error when a run or another unit waits because its workload is suspended, or for the reason that that is stalled.
func (a *app) checkStalled(ctx context.Context, name string, run *api.Unit) error {
	w, err := client.Get(ctx, a.control, api.GetWorkload, a.at(name))
	if err == nil && w.Status.State.Suspended() && run.State == api.UnitPending {
		return a.suspendedError(name)
	}
	if err == nil && w.Status.Waiting && run.Revision == w.Revision && run.State == api.UnitPending {
		return a.checkBlocked(ctx, &w)
	}
	if err != nil || w.Status.State != api.WorkloadStalled || run.Reason == "" || !strings.Contains(w.Status.Reason, run.Reason) {
		return nil // the next poll meets any error again
	}
	what := "run"
	if run.Run == nil {
		what = "unit"
	}
	return api.Errorf(codeStalled, "%s %s of %s is stalled: %s", what, run.Key, name, withOutput(run.Reason, run.LastOutput))
}

func mainHasStarted(unit api.Unit) bool {
	return slices.ContainsFunc(unit.Containers, func(c api.Container) bool {
		return c.Role == spec.Main && (c.State != api.ContainerWaiting || c.LastExit != nil)
	})
}

func runFailure(name string, run *api.Unit) error {
	reason := withOutput(run.Reason, run.LastOutput)
	f := &failure{Code: codeFailed, Message: joined(": ", fmt.Sprintf("run %s of %s failed", run.Key, name), reason)}
	if code := run.Run.ExitCode; code != nil && *code != 0 {
		f.status = statusOf(*code)
	}
	return f
}

// statusOf turns a process's exit code into one that the shell will not read as another, or as success.
func statusOf(code int) int {
	if code < 0 || code > 255 {
		return exitFailed
	}
	return code
}
