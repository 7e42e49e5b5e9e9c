package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
)

func (a *app) get() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use:   "get NAME",
		Short: "Print a workload's stored spec",
		Long: `Print a workload's stored spec, ready to edit and apply again. It keeps its pins: remove a
container's "resolved" to look its tag up again, and a secret's "version" to take the current one.`,
		Example:           "  zero get web > web.json",
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		stored, err := client.Get(ctx, a.control, api.GetWorkload, a.at(args[0]))
		if err == nil {
			a.out.document(stored.Spec)
		}
		return err
	})
}

func (a *app) revisions() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use:   "revisions NAME [REVISION]",
		Short: "List who changed what and when, or print one revision",
		Example: `  zero revisions web
  zero revisions web 3`,
		ValidArgsFunction: a.complete(a.workloadNames, a.revisionNumbers),
	}, func(ctx context.Context, args []string) error {
		if len(args) > 1 {
			return a.showRevision(ctx, args[0], args[1])
		}
		return showList(ctx, a, api.ListRevisions, a.at(args[0]), listing[api.Revision]{
			header: "REVISION CREATED BY CHANGED",
			row: func(r api.Revision) []string {
				return []string{strconv.Itoa(r.Revision), timestamp(r.CreatedAt), r.CreatedBy,
					joined(": ", wording.Origin(r), someOf(r.Changed))}
			},
		}, func(l api.Revisions) []api.Revision { return l.Revisions })
	})
}

func (a *app) showRevision(ctx context.Context, name, typed string) error {
	number, err := wholeNumber("REVISION", typed, 1)
	if err != nil {
		return err
	}
	r, err := client.Get(ctx, a.control, api.GetRevision, a.at(name, strconv.Itoa(number)))
	if err != nil {
		return err
	}
	if a.json {
		a.out.document(r)
		return nil
	}
	a.out.say(bold, "%s", joined(": ", fmt.Sprintf("Revision %d of %s, by %s at %s",
		r.Revision, name, r.CreatedBy, timestamp(r.CreatedAt)), wording.Origin(r)))
	for _, field := range r.Changed {
		a.out.say(yellow, "~ %s", field)
	}
	a.out.document(r.Pod)
	return nil
}
