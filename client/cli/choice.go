package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// unitChoice holds the flags of a verb that reaches into one pod.
type unitChoice struct {
	key, container string
	// quiet leaves out the note that there were several to choose from.
	quiet bool
	// refusesKeyed makes it an error to choose among keyed units, each of which may be another customer's.
	refusesKeyed bool
}

func (c *unitChoice) flags(a *app, cmd *cobra.Command) {
	cmd.Flags().StringVarP(&c.key, "unit", "u", "", "the `KEY` of the unit")
	a.completeFlag(cmd, "unit", a.unitKeys)
}

func (c *unitChoice) containerFlag(a *app, cmd *cobra.Command) {
	cmd.Flags().StringVarP(&c.container, "container", "c", "", "the `NAME` of the container (default: the first main one)")
	a.completeFlag(cmd, "container", a.containerNames)
}

// pick gives the key that was asked for, or that of the unit that a rule prefers among those that have had a pod.
func (c *unitChoice) pick(ctx context.Context, a *app, workload string, prefer func([]api.Unit) api.Unit) (string, error) {
	if c.key != "" {
		return c.key, nil
	}
	list, err := client.Get(ctx, a.control, api.ListUnits, a.at(workload))
	if err != nil {
		return "", err
	}
	if len(list.Units) == 0 {
		return "", api.Errorf(api.Unavailable, "%s has no units; see %s", workload, a.hint("status", workload))
	}
	total := len(list.Units)
	amongKeyed := total > 1 && slices.ContainsFunc(list.Units, func(u api.Unit) bool { return u.Keyed })
	if amongKeyed && c.refusesKeyed {
		return "", api.Errorf(api.Invalid, "%s has keyed units, so name one with --unit; see %s", workload, a.hint("units", workload))
	}
	newest := newestUnit(list.Units)
	units := slices.DeleteFunc(list.Units, func(u api.Unit) bool { return u.Node == "" })
	if len(units) == 0 {
		return "", api.Errorf(api.Unavailable, "%s has no pod: %s",
			workload, joined(": ", "unit "+newest.Key+" is "+string(newest.State), newest.Reason))
	}
	key := prefer(units).Key
	if !c.quiet && (amongKeyed || len(units) > 1 && a.notes.terminal) {
		a.note(faint, "Unit %s, one of %d; --unit picks another.", key, total)
	}
	return key, nil
}

// unit picks a ready unit, for its commands and files.
func (c *unitChoice) unit(ctx context.Context, a *app, workload string) (client.Unit, error) {
	key, err := c.pick(ctx, a, workload, readyUnit)
	return a.control.Unit(a.namespace(), workload, key), err
}

// newestUnit is a job's last run, and in a rollout that goes wrong it is the unit at fault.
func newestUnit(units []api.Unit) api.Unit { return units[len(units)-1] }

func readyUnit(units []api.Unit) api.Unit {
	if index := slices.IndexFunc(units, func(u api.Unit) bool { return u.State == api.UnitReady }); index >= 0 {
		return units[index]
	}
	return newestUnit(units)
}
