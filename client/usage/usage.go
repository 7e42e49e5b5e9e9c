// Package usage reads from nodes what their pods use and their proxies answer, and turns the counters into rates.
package usage

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// nodeTimeout keeps one slow node from hiding the others.
const nodeTimeout = 4 * time.Second

// Pod is a pod's use between two readings.
type Pod struct {
	api.PodUsage
	Node string `json:"node"`
	// Cores, and the rates in bytes a second, are 0 for a pod that was read only once.
	Cores        float64 `json:"cores"`
	ReceivedRate float64 `json:"received_rate"`
	SentRate     float64 `json:"sent_rate"`
	// Total sums its containers.
	Total api.ContainerUsage `json:"-"`

	at time.Time
}

// Reading is what some nodes' pods use.
type Reading struct {
	Pods []Pod `json:"pods"`
	// Routes is absent unless one of the workloads has a host name.
	Routes []Route `json:"routes,omitempty"`
	// Unread says, of each node that gave no reading, why.
	Unread []string `json:"unread"`
}

// Meter compares each reading with the one before.
type Meter struct {
	// Wanted picks the workloads. Without it, all are read.
	Wanted func(namespace, workload string) bool

	earlier map[string]Pod
	// earlierRoutes has each node's last reading, with only the routes that are wanted.
	earlierRoutes map[string]api.NodeUsage
}

func (m *Meter) wants(namespace, workload string) bool {
	return m.Wanted == nil || m.Wanted(namespace, workload)
}

// Read asks the nodes, side by side.
func (m *Meter) Read(ctx context.Context, control *client.Client, nodes []api.Node) (result Reading) {
	readings, failures := make([]api.NodeUsage, len(nodes)), make([]error, len(nodes))
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, node := range nodes {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeoutCause(ctx, nodeTimeout, fmt.Errorf("the node %s did not answer in %v",
				node.Name, nodeTimeout))
			defer cancel()
			readings[i], failures[i] = client.Get(ctx, control, api.GetNodeUsage, client.At(node.Name))
			return nil
		})
	}
	_ = asking.Wait() // each failure is in its place
	latest, latestRoutes := map[string]Pod{}, map[string]api.NodeUsage{}
	for i, reading := range readings {
		if failures[i] != nil {
			result.Unread = append(result.Unread, failures[i].Error())
		}
		for _, used := range reading.Pods {
			if m.wants(used.Namespace, used.Workload) {
				latest[used.Pod] = loadSince(m.earlier[used.Pod], Pod{PodUsage: used, Node: nodes[i].Name, at: reading.At})
				result.Pods = append(result.Pods, latest[used.Pod])
			}
		}
		reading.Routes = slices.DeleteFunc(reading.Routes, func(r api.RouteUsage) bool { return !m.wants(r.Namespace, r.Workload) })
		latestRoutes[nodes[i].Name] = reading
	}
	result.Routes = routeLoads(m.earlierRoutes, latestRoutes)
	m.earlier, m.earlierRoutes = latest, latestRoutes
	return result
}

func loadSince(earlier, p Pod) Pod {
	for _, c := range p.Containers {
		p.Total.CPUSeconds += c.CPUSeconds
		p.Total.MemoryBytes += c.MemoryBytes
		p.Total.MemoryLimitBytes += c.MemoryLimitBytes
		p.Total.Processes += c.Processes
		p.Total.Restarts += c.Restarts
	}
	if seconds := p.at.Sub(earlier.at).Seconds(); earlier.Pod != "" && seconds > 0 {
		p.Cores = max(p.Total.CPUSeconds-earlier.Total.CPUSeconds, 0) / seconds // a restart counts from 0 again
		p.ReceivedRate, p.SentRate = float64(p.ReceivedBytes-earlier.ReceivedBytes)/seconds, float64(p.SentBytes-earlier.SentBytes)/seconds
	}
	return p
}
