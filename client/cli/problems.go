package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// mostProblemsShown keeps the workloads in sight below them.
const mostProblemsShown = 10

func (a *app) problems() *cobra.Command {
	return a.online(&cobra.Command{
		Use:   "problems",
		Short: "List what needs a person, in all namespaces",
		Example: `  zero problems
  zero problems --json | jq -e '.problems == []'`,
	}, func(ctx context.Context, _ []string) error {
		return showList(ctx, a, api.ListProblems, client.At(), listing[api.Problem]{
			header: "NAMESPACE NAME PROBLEM FOR MESSAGE",
			empty:  "There are no problems.",
			row: func(p api.Problem) []string {
				return []string{p.Namespace, p.Name, string(p.Code), span(time.Since(p.Since)), p.Message}
			},
		}, func(l api.Problems) []api.Problem { return l.Problems })
	})
}

// showProblems heads a status with the problems that concern it, and gives them. Under --json it prints nothing.
// A workload's are its own and its volumes'. With no workload, they are the namespace's and the cluster's.
func (a *app) showProblems(ctx context.Context, workload string) ([]api.Problem, error) {
	all, err := client.Get(ctx, a.control, api.ListProblems, client.At())
	if err != nil && !api.Is(err, api.NotFound) { // an older control has no such route
		return nil, err
	}
	own := slices.DeleteFunc(slices.Clone(all.Problems), func(p api.Problem) bool {
		if workload == "" {
			return p.Namespace != "" && p.Namespace != a.namespace()
		}
		return !p.IsOf(a.namespace(), workload)
	})
	if others := len(all.Problems) - len(own); others > 0 && workload == "" {
		a.note(yellow, "%s in other namespaces: see `zero problems`.", count(others, "problem"))
	}
	if a.json || len(own) == 0 {
		return own, nil
	}
	a.out.say(red, "%s:", count(len(own), "problem"))
	for _, p := range own[:min(len(own), mostProblemsShown)] {
		a.out.say(plain, "  %s, %s for %s: %s", p.Subject(), p.Code, span(time.Since(p.Since)), p.Message)
	}
	if more := len(own) - mostProblemsShown; more > 0 {
		a.out.say(plain, "  And %d more: see `zero problems`.", more)
	}
	a.out.write("\n")
	return own, nil
}
