package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// listing is how a list is shown to people.
type listing[T any] struct {
	header string
	row    func(T) []string
	// empty is said in place of a table without rows.
	empty string
}

// print shows the items, or under --json the answer that they came in.
func (l listing[T]) print(a *app, answer any, items []T) {
	switch {
	case a.json:
		a.out.document(answer)
	case len(items) == 0:
		a.note(plain, "%s", l.empty)
	default:
		a.out.table(l.header, each(items, l.row))
	}
}

// showList asks for a list and prints it.
func showList[List, Item any](ctx context.Context, a *app, route api.Route[api.None, List], target client.Target, table listing[Item],
	items func(List) []Item) error {
	list, err := client.Get(ctx, a.control, route, target)
	if err == nil {
		table.print(a, list, items(list))
	}
	return err
}

// listVerb lists something that no namespace owns. Its words are those that follow zero, such as "token list".
func listVerb[List, Item any](a *app, words, short string, route api.Route[api.None, List], table listing[Item],
	items func(List) []Item) *cobra.Command {
	_, verb, _ := strings.Cut(words, " ")
	return a.online(&cobra.Command{Use: verb, Short: short, Example: "  zero " + words}, func(ctx context.Context, _ []string) error {
		return showList(ctx, a, route, client.At(), table, items)
	})
}
