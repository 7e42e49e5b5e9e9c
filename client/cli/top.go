package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

const (
	topInterval = 2 * time.Second
	// firstInterval separates the two readings that the first rates need.
	firstInterval = 300 * time.Millisecond
	// nodeTimeout keeps one slow node from hiding the others.
	nodeTimeout = 4 * time.Second
)

// podLoad is a pod's use between two readings.
type podLoad struct {
	api.PodUsage
	Node string `json:"node"`
	// Cores, and the rates in bytes a second, are 0 for a pod that was read only once.
	Cores        float64 `json:"cores"`
	ReceivedRate float64 `json:"received_rate"`
	SentRate     float64 `json:"sent_rate"`

	total api.ContainerUsage
	at    time.Time
}

// topView is what top prints under --json.
type topView struct {
	Pods []podLoad `json:"pods"`
	// Routes is absent unless one of the workloads has a host name.
	Routes []routeLoad `json:"routes,omitempty"`
	// Unread says, of each node that gave no reading, why.
	Unread []string `json:"unread"`

	nodes int
}

type usageWatch struct {
	workload, node, order string
	live                  bool
	earlier               map[string]podLoad
	// earlierRoutes has each node's last reading, with only the routes that are wanted.
	earlierRoutes map[string]api.NodeUsage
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
		if len(args) > 0 {
			t.workload = args[0]
		}
		if _, err := t.read(ctx, a); err != nil {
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

func (t *usageWatch) read(ctx context.Context, a *app) (view topView, _ error) {
	list, err := client.Get(ctx, a.control, api.ListNodes, client.At())
	if err != nil {
		return view, err
	}
	nodes := slices.DeleteFunc(list.Nodes, func(node api.Node) bool { return t.node != "" && node.Name != t.node })
	if t.node != "" && len(nodes) == 0 {
		return view, api.Errorf(api.NotFound, "there is no node %q; run `zero node list` to see the nodes", t.node)
	}
	readings, failures := make([]api.NodeUsage, len(nodes)), make([]error, len(nodes))
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, node := range nodes {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeoutCause(ctx, nodeTimeout, fmt.Errorf("the node %s did not answer in %v",
				node.Name, nodeTimeout))
			defer cancel()
			readings[i], failures[i] = client.Get(ctx, a.control, api.GetNodeUsage, client.At(node.Name))
			return nil
		})
	}
	_ = asking.Wait() // each failure is in its place
	wanted := func(namespace, workload string) bool {
		return cmp.Or(a.givenNamespace, namespace) == namespace && cmp.Or(t.workload, workload) == workload
	}
	latest, latestRoutes := map[string]podLoad{}, map[string]api.NodeUsage{}
	for i, reading := range readings {
		if failures[i] != nil {
			view.Unread = append(view.Unread, failures[i].Error())
		}
		for _, used := range reading.Pods {
			if wanted(used.Namespace, used.Workload) {
				latest[used.Pod] = loadSince(t.earlier[used.Pod], podLoad{PodUsage: used, Node: nodes[i].Name, at: reading.At})
				view.Pods = append(view.Pods, latest[used.Pod])
			}
		}
		reading.Routes = slices.DeleteFunc(reading.Routes, func(r api.RouteUsage) bool { return !wanted(r.Namespace, r.Workload) })
		latestRoutes[nodes[i].Name] = reading
	}
	view.Routes = routeLoads(t.earlierRoutes, latestRoutes)
	t.earlier, t.earlierRoutes, view.nodes = latest, latestRoutes, len(nodes)
	return view, nil
}

func loadSince(earlier, p podLoad) podLoad {
	for _, c := range p.Containers {
		p.total.CPUSeconds += c.CPUSeconds
		p.total.MemoryBytes += c.MemoryBytes
		p.total.MemoryLimitBytes += c.MemoryLimitBytes
		p.total.Processes += c.Processes
		p.total.Restarts += c.Restarts
	}
	if seconds := p.at.Sub(earlier.at).Seconds(); earlier.Pod != "" && seconds > 0 {
		p.Cores = max(p.total.CPUSeconds-earlier.total.CPUSeconds, 0) / seconds // a restart counts from 0 again
		p.ReceivedRate, p.SentRate = float64(p.ReceivedBytes-earlier.ReceivedBytes)/seconds, float64(p.SentBytes-earlier.SentBytes)/seconds
	}
	return p
}

func (t *usageWatch) draw(ctx context.Context, a *app) error {
	view, err := t.read(ctx, a)
	if err != nil {
		return err
	}
	slices.SortFunc(view.Pods, func(x, y podLoad) int {
		// Idle pods would change places at every frame, were they compared more finely than they are shown.
		busier, larger := cmp.Compare(int(y.Cores*100), int(x.Cores*100)), cmp.Compare(y.total.MemoryBytes, x.total.MemoryBytes)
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
		cores, memory = cores+p.Cores, memory+p.total.MemoryBytes
	}
	a.out.say(plain, "%s on %s: %.2f cores, %s", count(len(view.Pods), "pod"), count(view.nodes, "node"), cores, byteSize(memory))
	if len(view.Unread) > 0 {
		a.out.say(red, "%s unread: %s", count(len(view.Unread), "node"), view.Unread[0])
	}
	a.showRoutes(view.Routes, t.live, t.workload != "")
	if len(view.Pods) > 0 {
		a.out.table("UNIT CORES MEMORY OF-LIMIT IN/S OUT/S RESTARTS NODE", each(view.Pods, func(p podLoad) []string {
			name := p.Unit + "." + p.Workload
			if p.Namespace != a.namespace() {
				name += "." + p.Namespace
			}
			return []string{
				name, fmt.Sprintf("%.2f", p.Cores), byteSize(p.total.MemoryBytes),
				fmt.Sprintf("%d%%", 100*p.total.MemoryBytes/max(p.total.MemoryLimitBytes, 1)),
				byteSize(int64(p.ReceivedRate)), byteSize(int64(p.SentRate)), strconv.Itoa(p.total.Restarts), p.Node,
			}
		}))
	}
	return nil
}
