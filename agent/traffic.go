package agent

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/schemas/api"
)

var (
	routeRequests = prometheus.NewDesc("zero_route_requests_total", "Requests that the node has answered, by the class of their status.",
		[]string{"namespace", "workload", "port", "code"}, nil)
	routeLatency = prometheus.NewDesc("zero_route_request_seconds", "Time from a request's header to that of its answer.",
		[]string{"namespace", "workload", "port"}, nil)
)

// addRouteUsage adds nothing on a node that serves no host name.
func (n *node) addRouteUsage(usage *api.NodeUsage) {
	for _, total := range n.proxy.Totals(context.Background()) { // it bounds its own wait
		route := api.RouteUsage{Namespace: total.Namespace, Workload: total.Workload, Port: total.Port, Answers: total.Answers[:]}
		for _, count := range total.Answers {
			route.Requests += count
		}
		if route.Requests > 0 {
			route.Latencies, route.LatencySeconds = total.Latencies[:], float64(total.LatencyMicroseconds)/1e6
		}
		for i, count := range total.Failures {
			if count > 0 {
				route.Failures = append(route.Failures, api.RouteFailure{Cause: ingress.FailureCauses[i], Count: count})
			}
		}
		usage.Routes = append(usage.Routes, route)
	}
	if len(usage.Routes) > 0 {
		for _, bound := range ingress.LatencyBounds {
			usage.LatencyBounds = append(usage.LatencyBounds, bound.Seconds())
		}
	}
}

// collectRoutes gives a route its histogram with its first request, since every node has every route and may serve few of them.
func collectRoutes(usage api.NodeUsage, out chan<- prometheus.Metric) {
	for _, r := range usage.Routes {
		for i, count := range r.Answers {
			out <- prometheus.MustNewConstMetric(routeRequests, prometheus.CounterValue, float64(count),
				r.Namespace, r.Workload, r.Port, fmt.Sprint(i+1, "xx"))
		}
		if r.Latencies == nil {
			continue
		}
		buckets, total := map[float64]uint64{}, uint64(0)
		for i, count := range r.Latencies {
			total += count
			if i < len(usage.LatencyBounds) {
				buckets[usage.LatencyBounds[i]] = total
			}
		}
		out <- prometheus.MustNewConstHistogram(routeLatency, total, r.LatencySeconds, buckets, r.Namespace, r.Workload, r.Port)
	}
}

// writeAccessLogs waits for the history, whose load would take an open part for one that an earlier agent left.
func (n *node) writeAccessLogs(ctx context.Context) {
	select {
	case <-n.history.Loaded():
		n.proxy.WriteAccessLogs(n.accessLogs)
	case <-ctx.Done():
	}
}
