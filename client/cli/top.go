package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/usage"
	"github.com/zero/zero/schemas/api"
)

const (
	topInterval = 2 * time.Second
	// firstInterval separates the two readings that the first rates need.
	firstInterval = 300 * time.Millisecond
)

type usageWatch struct {
	workload, node, order string
	live                  bool
	meter                 usage.Meter
}

func (a *app) top() *cobra.Command {
	var t usageWatch
	var once bool
	cmd := a.namespaced(&cobra.Command{
		Use:   "top [NAME]",
		Short: "Show what pods use and what host names answer, live, in every namespace unless one is named",
		Example: `  zero top
  zero top web --sort memory
  zero top --node one --once`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error {
		if t.order != "cpu" && t.order != "memory" {
			return fmt.Errorf("--sort takes cpu or memory, not %q", t.order)
		}
		if a.givenNamespace != "" { // one that is missing, or closed to the token, would look idle
			if _, err := client.Get(ctx, a.control, api.ListWorkloads, a.at().With("limit", "1")); err != nil {
				return err
			}
		}
		if len(args) > 0 {
			t.workload = args[0]
		}
		t.meter.Wanted = func(namespace, workload string) bool {
			return cmp.Or(a.givenNamespace, namespace) == namespace && cmp.Or(t.workload, workload) == workload
		}
		if _, _, err := t.read(ctx, a); err != nil {
			return err
		}
		time.Sleep(firstInterval)
		if once || a.json || !a.out.live {
			return t.draw(ctx, a)
		}
		t.live = true
		return a.live(ctx, topInterval, t.draw)
	})
	cmd.Flags().StringVar(&t.node, "node", "", "only the pods and requests of the node of this `NAME`")
	cmd.Flags().StringVar(&t.order, "sort", "cpu", "the `ORDER`: cpu or memory")
	cmd.Flags().BoolVar(&once, "once", false, "print one table and exit, as without a terminal")
	return cmd
}

// read also says how many nodes it has asked.
func (t *usageWatch) read(ctx context.Context, a *app) (view usage.Reading, asked int, _ error) {
	list, err := client.Get(ctx, a.control, api.ListNodes, client.At())
	if err != nil {
		return view, 0, err
	}
	nodes := slices.DeleteFunc(list.Nodes, func(node api.Node) bool { return t.node != "" && node.Name != t.node })
	if t.node != "" && len(nodes) == 0 {
		return view, 0, api.Errorf(api.NotFound, "there is no node %q; run `zero node list` to see the nodes", t.node)
	}
	return t.meter.Read(ctx, a.control, nodes), len(nodes), nil
}

func (t *usageWatch) draw(ctx context.Context, a *app) error {
	view, nodes, err := t.read(ctx, a)
	if err != nil {
		return err
	}
	slices.SortFunc(view.Pods, func(x, y usage.Pod) int {
		// Idle pods would change places at every frame, were they compared more finely than they are shown.
		busier, larger := cmp.Compare(int(y.Cores*100), int(x.Cores*100)), cmp.Compare(y.Total.MemoryBytes, x.Total.MemoryBytes)
		if t.order == "memory" {
			busier = 0
		}
		return cmp.Or(busier, larger, cmp.Compare(x.Pod, y.Pod))
	})
	if a.json {
		a.out.document(view)
		return nil
	}
	cores, memory := 0.0, int64(0)
	for _, p := range view.Pods {
		cores, memory = cores+p.Cores, memory+p.Total.MemoryBytes
	}
	a.out.say(plain, "%s on %s: %.2f cores, %s", count(len(view.Pods), "pod"), count(nodes, "node"), cores, byteSize(memory))
	if len(view.Unread) > 0 {
		a.out.say(red, "%s unread: %s", count(len(view.Unread), "node"), view.Unread[0])
	}
	a.showRoutes(view.Routes, t.live, t.workload != "")
	if len(view.Pods) > 0 {
		a.out.table("UNIT CORES MEMORY OF-LIMIT IN/S OUT/S RESTARTS NODE", each(view.Pods, func(p usage.Pod) []string {
			name := p.Unit + "." + p.Workload
			if p.Namespace != a.namespace() {
				name += "." + p.Namespace
			}
			return []string{
				name, fmt.Sprintf("%.2f", p.Cores), byteSize(p.Total.MemoryBytes),
				fmt.Sprintf("%d%%", 100*p.Total.MemoryBytes/max(p.Total.MemoryLimitBytes, 1)),
				byteSize(int64(p.ReceivedRate)), byteSize(int64(p.SentRate)), strconv.Itoa(p.Total.Restarts), p.Node,
			}
		}))
	}
	return nil
}
