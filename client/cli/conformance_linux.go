package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/conformance"
	"github.com/zero/zero/conformance/probe"
)

func (a *app) conformance() *cobra.Command {
	options := conformance.Options{Program: "/proc/self/exe", Arguments: []string{"conformance", "probe"}, Began: a.showChecking,
		Checked: a.showChecked}
	var junit string
	cmd := a.online(&cobra.Command{
		Use:   "conformance",
		Short: "Check that a live Zero keeps the unit contract and its guarantees",
		Long: `Check that a live Zero keeps the unit contract and its guarantees.
The checks run this program in pods of a scratch namespace, and remove all that they make.`,
		Example: `  zero conformance
  zero conformance --node n2 --run refusal --junit report.xml`,
	}, func(ctx context.Context, _ []string) error {
		report, err := conformance.Run(ctx, a.control, options)
		if report.Namespace == "" {
			return err
		}
		if err == nil || a.json {
			ran, skipped := len(report.Checks)-report.Skipped(), ""
			if report.Skipped() > 0 {
				skipped = fmt.Sprintf(" %d could not run.", report.Skipped())
			}
			a.result(report, "%d of %s passed in %.1f s%s.%s", ran-report.Failed(), count(ran, "check"), report.Seconds, widened(report),
				skipped)
		}
		if junit != "" {
			err = errors.Join(err, writeJUnit(junit, report))
		}
		switch {
		case err != nil && errors.Is(err, context.Cause(ctx)):
			return interrupted("interrupted; all that the checks made is removed")
		case err == nil && !report.Passed:
			return exitStatus(exitFailed)
		}
		return err
	})
	flags := cmd.Flags()
	flags.StringVar(&options.Node, "node", "", "run every pod on the node with this `NAME` (default: wherever Zero places them)")
	flags.StringVar(&options.Run, "run", "", "run only the checks whose names match this `REGEXP`")
	flags.BoolVar(&options.NoIngress, "no-ingress", false, "skip the checks through host names, which open ports 80 and 443 on every node")
	flags.Float64Var(&options.Slow, "slow", 1, "widen every time bound by this `FACTOR`, for a slow or busy machine")
	flags.StringVar(&junit, "junit", "", "also write the report to this `FILE`, as JUnit XML")
	cmd.AddCommand(a.offline(&cobra.Command{Use: "probe", Hidden: true}, func(ctx context.Context, _ []string) error {
		return probe.Run(ctx)
	}))
	return cmd
}

func widened(report conformance.Report) string {
	if report.Slow == 1 {
		return ""
	}
	return fmt.Sprintf(", with time bounds widened %v times", report.Slow)
}

func (a *app) showChecking(report conformance.Report) {
	a.note(plain, "Checking %s in the namespace %s%s.", strings.Join(report.Nodes, ", "), report.Namespace, widened(report))
	for _, why := range report.LeftOut {
		a.note(yellow, "Left out: %s.", why)
	}
}

func (a *app) showChecked(result conformance.Result) {
	if a.json {
		return
	}
	switch {
	case result.Passed:
		a.out.say(green, "pass  %s (%.1f s)", result.Name, result.Seconds)
	case result.Skipped != "":
		a.out.say(yellow, "skip  %s: %s", result.Name, result.Skipped)
	default:
		a.out.say(red, "FAIL  %s (%.1f s): %s", result.Name, result.Seconds, result.Failure)
	}
	for _, figure := range result.Figures {
		a.out.say(plain, "        %v", figure)
	}
}

func writeJUnit(path string, report conformance.Report) error {
	text, err := report.JUnit()
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}
